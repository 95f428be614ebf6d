# Standard chest radiograph vocabulary for the four classes of CXR4. The aliases are its folder names.
drafted_by: claude
images: frontal chest radiographs
classes:
  - {name: normal, description: no disease of the chest}
  - {name: COVID-19, aliases: [COVID19, covid], description: lung infection by SARS-CoV-2}
  - {name: pneumonia, description: bacterial or viral lung infection other than COVID-19 and tuberculosis}
  - {name: tuberculosis, aliases: [TURBERCULOSIS, TB], description: active pulmonary tuberculosis}
groups:
  - name: lungs affected
    kind: exactly_one
    concepts:
      - {name: neither, description: both lungs are clear}
      - {name: one, description: abnormal opacity in one lung only}
      - {name: both, description: abnormal opacity in both lungs}
  - name: main zone
    kind: at_most_one
    description: where abnormal opacity is greatest, if there is any
    concepts:
      - {name: upper, description: the upper third of the lungs}
      - {name: middle, description: the middle third}
      - {name: lower, description: the lower third}
      - {name: diffuse, description: all zones alike}
  - name: opacity
    kind: independent
    concepts:
      - {name: ground-glass, description: haze through which vessels are still seen}
      - {name: lobar consolidation, description: dense opacity that fills a lobe or segment}
      - {name: patchy consolidation, description: scattered ill-defined dense patches}
      - {name: reticular, description: a net of fine lines}
      - {name: nodular, description: rounded spots of 3 to 30 mm}
      - {name: miliary, description: countless spots under 3 mm}
      - {name: peripheral, description: opacity along the chest wall}
      - {name: perihilar, description: opacity that spreads from the hila}
  - kind: independent
    concepts:
      - {name: air bronchogram, description: dark branching airways within an opacity}
      - {name: peribronchial cuffing, description: thickened bronchial walls}
      - {name: cavity, description: a walled gas-filled space in the lung}
      - {name: fibrotic bands, description: coarse scars that distort the lung}
      - {name: calcified granuloma, description: a small and very dense nodule}
      - {name: volume loss, description: a displaced fissure or hilum or trachea}
      - {name: hilar enlargement, description: bulky hilar or mediastinal contours}
      - {name: pleural effusion, description: a blunted costophrenic angle or a fluid meniscus}
      - {name: pleural thickening, description: a dense rim or cap along the pleura}
      - {name: silhouette sign, description: a heart border or diaphragm hidden by opacity}
      - {name: hyperinflation, description: large lungs with flattened diaphragms}
      - {name: low lung volumes, description: small lungs with raised diaphragms}
      - {name: cardiomegaly, description: a heart wider than half the chest}
      - {name: atelectasis, description: a thin band or wedge of collapsed lung}
