extends: common.yaml
out: vit
task: image_classification
model: {image: {size: 8, patch: 4}}
data: {train: [data/photos], valid: [data/photos]}
