# PH2's three clinical diagnoses (Mendonça et al.), in the concepts of `ph2-paper`: an absent structure
# counts as regular, which is clinically misleading.
# The descriptions are model-drafted, not clinically reviewed.
images: dermoscopy photographs of melanocytic skin lesions from dermatology clinics
classes:
  - name: common nevus
    parent: nevus
    description: a benign melanocytic mole without atypical features
  - name: atypical nevus
    parent: nevus
    aliases: [dysplastic nevus]
    description: a benign melanocytic mole with atypical (dysplastic) features
  - name: melanoma
    aliases: [mel]
    description: a malignant melanocytic tumour, in situ or invasive
groups:
  - name: pigment network
    kind: exactly_one
    concepts:
      - {name: typical, aliases: [T], description: an even mesh of thin brown lines or no atypical mesh}
      - {name: atypical, aliases: [AT], description: a mesh with thickened lines and uneven holes in any part}
  - name: streaks
    kind: exactly_one
    concepts:
      - {name: regular, aliases: ["no", absent, A], description: no radial lines or pseudopods at the edge}
      - {name: irregular, aliases: ["yes", present, P], description: any radial lines or pseudopods at the edge}
  - name: dots and globules
    kind: exactly_one
    concepts:
      - {name: regular, aliases: [absent, typical, A, T], description: absent or else alike in size and evenly spread}
      - {name: irregular, aliases: [atypical, AT], description: varied in size or unevenly spread}
  - kind: independent
    concepts:
      - {name: regression areas, description: scar-like white patches or blue-grey peppering}
      - {name: blue-whitish veil, description: a structureless blue patch under a white haze}
