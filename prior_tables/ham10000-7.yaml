# Standard dermoscopy vocabulary for all seven diagnoses of HAM10000. The first 25 concepts are those of
# `ham10000`, under the same ids.
drafted_by: claude
images: dermoscopy photographs of pigmented skin lesions from dermatology clinics
classes:
  - name: nevus
    aliases: [nv, common nevus, atypical nevus]
    description: a benign melanocytic mole, whether common or atypical (dysplastic)
  - name: melanoma
    aliases: [mel]
    description: a malignant melanocytic tumour, in situ or invasive
  - name: benign keratosis
    aliases: [bkl]
    description: a seborrheic keratosis, solar lentigo or lichen planus-like keratosis
  - name: basal cell carcinoma
    aliases: [bcc]
    description: of any variant, often pigmented
  - name: actinic keratosis
    aliases: [akiec]
    description: an actinic keratosis or intraepithelial carcinoma (Bowen's disease), often pigmented
  - name: vascular lesion
    aliases: [vasc]
    description: an angioma, angiokeratoma, pyogenic granuloma or haemorrhage
  - name: dermatofibroma
    aliases: [df]
    description: a benign fibrous nodule of the dermis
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
  - kind: independent
    concepts:
      - {name: irregular blotch, description: an off-centre dark patch that hides other structures}
      - {name: negative network, description: pale winding lines around elongated brown islands}
      - {name: shiny white lines, description: short bright lines at right angles to each other}
      - {name: atypical vessels, description: irregular linear vessels or vessels of several shapes}
      - {name: abrupt border, description: pigment that ends sharply along part of the edge}
      - {name: peripheral tan areas, description: light brown structureless patches at the edge}
      - {name: multicomponent pattern, description: three or more different patterns in one lesion}
      - {name: central hyperpigmentation, description: a dark centre that fades evenly outwards}
  - kind: independent
    concepts:
      - {name: arborizing vessels, description: sharply focused vessels that branch like a tree}
      - {name: blue-gray ovoid nests, description: large well-defined blue-grey oval structures}
      - {name: ulceration, description: a red or dark crust where the surface is broken}
      - {name: milia-like cysts, description: small round white or yellow spots}
      - {name: comedo-like openings, description: dark round plugs of keratin}
      - {name: surface scale, description: white or yellow flakes on the surface}
      - {name: lacunae, description: well-defined red or purple round spaces}
      - {name: central white patch, description: a scar-like white area in the middle of the lesion}
