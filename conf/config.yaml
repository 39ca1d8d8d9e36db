# bench/planning/settings.py has every key and its type. `bench run --cfg job` prints them all.
defaults:
  - schema
  - plug_ins  # every file of distortion/, attack/, method/ and recipe/, under distortions.NAME and so on
  - _self_
  - dataset: fashion-mnist
  - model: small
  - protocol: standard
  - launcher: local
  - experiment: null

rows: [none, linf, l2, l1, jpeg_linf, jpeg_l2, elastic, fog, gabor, snow]
columns: [linf, l2, l1, jpeg_linf, jpeg_l2, elastic, fog, gabor, snow]
train_rungs: [4]
