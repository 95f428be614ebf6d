images: light micrographs of single white blood cells in May-Grünwald-Giemsa-stained peripheral blood smears
classes:
- name: Basophil
  description: a basophilic granulocyte
- name: Eosinophil
  description: an eosinophilic granulocyte
- name: Lymphocyte
  description: a mature lymphocyte
- name: Monocyte
  description: a mature monocyte
- name: Neutrophil
  description: a band or segmented neutrophilic granulocyte
groups:
- name: cell_size
  kind: exactly_one
  concepts:
  - name: big
    description: more than twice as wide as a red cell
  - name: small
    description: at most twice as wide as a red cell
- name: cell_shape
  kind: exactly_one
  concepts:
  - name: irregular
    description: a dented or angular outline
  - name: round
    description: a circular or oval outline
- name: nucleus_shape
  kind: exactly_one
  concepts:
  - name: irregular
    description: none of the other shapes can be made out
  - name: segmented-bilobed
    description: two lobes joined by a thin strand
  - name: segmented-multilobed
    description: three or more lobes
  - name: unsegmented-band
    description: a curved band of even width
  - name: unsegmented-indented
    description: one notched or kidney-shaped mass
  - name: unsegmented-round
    description: one round or oval mass
- name: nuclear_cytoplasmic_ratio
  kind: exactly_one
  concepts:
  - name: high
    description: the nucleus leaves only a rim of cytoplasm
  - name: low
    description: ample cytoplasm
- name: chromatin_density
  kind: exactly_one
  concepts:
  - name: densely
    description: dark and clumped
  - name: loosely
    description: pale and lacy
- kind: independent
  concepts:
  - name: cytoplasm_vacuole
    description: clear holes in the cytoplasm
- name: cytoplasm_texture
  kind: exactly_one
  concepts:
  - name: clear
    description: transparent apart from any granules
  - name: frosted
    description: like ground glass
- name: cytoplasm_colour
  kind: exactly_one
  description: the colour of the cytoplasm itself, not of its granules
  concepts:
  - name: blue
    description: a medium blue
  - name: light blue
    description: pale or almost colourless
  - name: purple blue
    description: blue with a violet tinge
- name: granule_type
  kind: exactly_one
  concepts:
  - name: coarse
    description: large and uneven
  - name: nil
    description: no prominent granules
  - name: round
    description: even spheres
  - name: small
    description: fine as dust
- name: granule_colour
  kind: exactly_one
  concepts:
  - name: nil
    description: no prominent granules
  - name: pink
    description: pink or lilac
  - name: purple
    description: dark purple
  - name: red
    description: red or orange
- kind: independent
  concepts:
  - name: granularity
    description: prominent stained granules in the cytoplasm
