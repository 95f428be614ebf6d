# The criteria of PH2 (Mendonça et al.), as the data set codes them.
# The descriptions are model-drafted, not clinically reviewed.
images: dermoscopy photographs of melanocytic skin lesions from dermatology clinics
classes:
  - name: nevus
    aliases: [nv, common nevus, atypical nevus]
    description: a benign melanocytic mole, whether common or atypical (dysplastic)
  - name: melanoma
    aliases: [mel]
    description: a malignant melanocytic tumour, in situ or invasive
groups:
  - name: asymmetry
    kind: exactly_one
    description: of outline, colours and structures, about two perpendicular axes
    concepts:
      - {name: fully symmetric, description: mirrored about both axes}
      - {name: symmetric in one axis, description: mirrored about one axis only}
      - {name: fully asymmetric, description: mirrored about neither axis}
  - name: pigment network
    kind: exactly_one
    concepts:
      - {name: typical, aliases: [T], description: an even mesh of thin brown lines or no atypical mesh}
      - {name: atypical, aliases: [AT], description: a mesh with thickened lines and uneven holes in any part}
  - name: dots and globules
    kind: exactly_one
    concepts:
      - {name: absent, aliases: [A], description: no dots or globules}
      - {name: typical, aliases: [T], description: alike in size and evenly spread}
      - {name: atypical, aliases: [AT], description: varied in size or unevenly spread}
  - kind: independent
    concepts:
      - {name: streaks, description: radial lines or pseudopods at the edge}
      - {name: regression areas, description: scar-like white patches or blue-grey peppering}
      - {name: blue-whitish veil, description: a structureless blue patch under a white haze}
  - name: colour
    kind: independent
    description: the colours seen within the lesion
    concepts:
      - {name: white, description: paler than the skin around it}
      - {name: red, description: red or milky pink}
      - {name: light brown, description: tan}
      - {name: dark brown, description: chocolate}
      - {name: blue-gray, description: slate or steel blue}
      - {name: black, description: ink black}
