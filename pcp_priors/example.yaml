# A concept file names your classes and the concepts that can be seen in your images.
# Replace this example with your own, then get the numbers in one of three ways:
#
#   pcp-priors export priors.yaml -o priors.xlsx                        an expert fills in a workbook
#   pcp-priors generate --llm MODEL -o priors.csv --force               a language model estimates them
#   pcp-priors generate --annotations sheet.csv -o priors.csv --force   they are counted

images: dermoscopy photographs of pigmented skin lesions

classes:
  - name: nevus
    aliases: [nv]  # other labels for it in your data
    description: a benign mole
  - name: melanoma
    aliases: [mel]
    description: a malignant tumour of melanocytes

# Describe what each finding looks like, not how common it is.
groups:
  - name: pigment network
    kind: exactly_one  # every image shows one of these, so their values add up to 1
    concepts:
      - name: typical
        description: thin, even lines
      - name: atypical
        aliases: [AT]  # other words for it in your annotations
        description: thick lines and uneven holes
      - name: absent

  - name: streaks
    kind: at_most_one  # an image shows one of these or none, so their values add up to 1 or less
    concepts:
      - name: regular
        description: radial lines all around the edge
      - name: irregular
        description: radial lines along part of the edge

  - kind: independent  # with no name, these are separate yes/no findings
    concepts:
      - name: blue-whitish veil
        description: a structureless blue patch under a white haze
