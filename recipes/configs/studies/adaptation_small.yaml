# Does adapting STAR's basis to corrupted photos help, once the basis has converged in training?
# tools/fashion_mnist.py makes data/fashion, and starmoe.corrupt_images makes data/fashion-c from
# data/fashion/test, with --size 32 --resize 32 --per-class 200 --severities 1 3.
base:
  extends: vit_fashion
  callbacks:
    # This rate did best on the four extra corruptions, though within the noise between seeds.
    - {type: imagenet_c, data: data/fashion-c, severities: [1, 3], adapt_rate: 0.2}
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
  - router/*/captured_variance
  - router/*/load_entropy
