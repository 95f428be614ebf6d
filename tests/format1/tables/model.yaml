images: photographs of moles
classes:
- name: nevus
  aliases:
  - nv
  - common nevus
  description: a benign mole
- name: melanoma
  aliases:
  - mel
  parent: cancer
groups:
- name: network
  kind: exactly_one
  aliases:
  - PN
  concepts:
  - name: typical
    description: thin, even lines
  - name: atypical
    aliases:
    - AT
- name: streaks
  kind: at_most_one
  description: lines at the edge
  concepts:
  - name: regular
  - name: irregular
- kind: independent
  concepts:
  - name: veil
    aliases:
    - BWV
