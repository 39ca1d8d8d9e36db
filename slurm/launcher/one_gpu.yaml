# A site profile: one GPU per job. Copy it, put in your site's names, and run
#   bench run experiment=cifar10 --config-dir slurm launcher=one_gpu launcher.smoke=true
defaults:
  - slurm

train:
  partition: gpu
  account: my_lab       # remove what your site does not use
  qos: normal
  constraint: a100|h100
  gpus: 1               # or a100:1, where GPUs have types
  cpus: 4
  mem_gb: 16
  minutes: 240          # a job that needs longer saves, requeues itself and goes on
  parallelism: 16       # the most jobs of the sweep that run at once
  setup:                # shell lines that run before each job
    - module load cuda
eval:                   # partition, account, qos, constraint, setup and parallelism follow train unless they are set here
  gpus: 1
  minutes: 60
report:                 # needs no GPU
  partition: cpu
