# The STAR paper's ViT-S/32, fine-tuned on clean images and scored on corrupted ones, where STAR is
# also scored with adaptation.
base:
  extends: vit_star
  model: {init_from: timm/vit_small_patch32_224.augreg_in21k_ft_in1k}
  data: {train: [data/imagenet/train], valid: [data/imagenet/val]}
  callbacks:
    - {type: imagenet_c, data: data/imagenet-c, severities: [1, 3, 5]}
arms:
  linear: {model.moe.router.type: linear, model.moe.balance_loss.type: switch}
  star: {}
compare: imagenet_c/acc
metrics:
  - valid_acc
  - imagenet_c_adapted/acc
  - imagenet_c/*/1
  - imagenet_c_adapted/*/1
  - imagenet_c/*/3
  - imagenet_c_adapted/*/3
  - imagenet_c/*/5
  - imagenet_c_adapted/*/5
