# Everyday photographs, COCO's 80 things: DETR's boxes, SAM's masks. docs/recipes.md has every key.
detector:
  kind: boxes-sam
  model: facebook/detr-resnet-50
  mask_model: facebook/sam-vit-base
  min_score: 0.05
occlusion:
  method: ground-plane
selector:
  name: posterior
generative:
  size: small
  background_per_object: 2
