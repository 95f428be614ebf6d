# The concepts of `breast-ultrasound`, by diagnosis alone.
drafted_by: claude
images: B-mode ultrasound images of breast masses
classes:
  - {name: benign, description: a mass that proved benign}
  - {name: malignant, description: a mass that proved malignant}
groups:
  - name: shape
    kind: exactly_one
    concepts:
      - {name: oval, description: "elliptical, with at most three gentle lobulations"}
      - {name: round, description: as tall as it is wide and circular}
      - {name: irregular, description: neither round nor oval}
  - name: echogenicity
    kind: exactly_one
    aliases: [echo pattern]
    description: of the mass, relative to subcutaneous fat
    concepts:
      - {name: anechoic, description: without internal echoes}
      - {name: hypoechoic, description: darker than fat}
      - {name: isoechoic, description: as bright as fat}
      - {name: hyperechoic, description: brighter than fat}
      - {name: heterogeneous, description: a solid mass with a mixture of echo patterns}
      - {name: complex cystic/solid, description: both anechoic and echogenic parts}
  - name: posterior
    kind: exactly_one
    aliases: [posterior features]
    description: the tissue deep to the mass
    concepts:
      - {name: no feature, description: as bright as the tissue beside it}
      - {name: enhancement, description: brighter than the tissue beside it}
      - {name: shadowing, description: darker than the tissue beside it}
      - {name: combined, description: both enhancement and shadowing}
  - kind: independent
    concepts:
      - {name: circumscribed, description: the whole margin is sharply defined}
      - {name: indistinct, description: part of the margin is not clearly demarcated}
      - {name: angular, description: part of the margin has sharp corners}
      - {name: microlobulated, description: part of the margin has short undulations}
      - {name: spiculated, description: sharp lines radiate from the margin}
      - {name: halo, description: an echogenic rim around the mass}
      - {name: calcifications, description: bright foci in or beside the mass}
      - {name: skin thickening, description: the overlying skin is thicker than 2 mm}
