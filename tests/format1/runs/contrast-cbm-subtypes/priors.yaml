images: drawn lesions
classes:
- name: alpha
  parent: benign
- name: beta
  parent: malignant
- name: delta
  parent: malignant
- name: epsilon
  parent: benign
- name: gamma
  parent: malignant
groups:
- name: colour
  kind: exactly_one
  concepts:
  - name: blue
  - name: red
- name: outline
  kind: exactly_one
  concepts:
  - name: angular
  - name: round
- kind: independent
  concepts:
  - name: spots
  - name: halo
