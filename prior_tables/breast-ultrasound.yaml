# Descriptors of the BI-RADS ultrasound lexicon, by diagnosis and BI-RADS category.
drafted_by: claude
images: B-mode ultrasound images of breast masses
classes:
  - name: "benign:2"
    parent: benign
    description: a mass that proved benign, assessed as BI-RADS category 2 (benign)
  - name: "benign:3"
    parent: benign
    description: a mass that proved benign, assessed as BI-RADS category 3 (probably benign)
  - name: "benign:4a"
    parent: benign
    description: a mass that proved benign, assessed as BI-RADS category 4A (low suspicion)
  - name: "benign:4b"
    parent: benign
    description: a mass that proved benign, assessed as BI-RADS category 4B (moderate suspicion)
  - name: "benign:4c"
    parent: benign
    description: a mass that proved benign, assessed as BI-RADS category 4C (high suspicion)
  - name: "benign:5"
    parent: benign
    description: a mass that proved benign, assessed as BI-RADS category 5 (highly suggestive of malignancy)
  - name: "malignant:3"
    parent: malignant
    description: a mass that proved malignant, assessed as BI-RADS category 3 (probably benign)
  - name: "malignant:4a"
    parent: malignant
    description: a mass that proved malignant, assessed as BI-RADS category 4A (low suspicion)
  - name: "malignant:4b"
    parent: malignant
    description: a mass that proved malignant, assessed as BI-RADS category 4B (moderate suspicion)
  - name: "malignant:4c"
    parent: malignant
    description: a mass that proved malignant, assessed as BI-RADS category 4C (high suspicion)
  - name: "malignant:5"
    parent: malignant
    description: a mass that proved malignant, assessed as BI-RADS category 5 (highly suggestive of malignancy)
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
