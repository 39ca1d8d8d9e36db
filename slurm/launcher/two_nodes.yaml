# A site profile for ImageNet-100: each training on two nodes with four GPUs each, and the evaluations on a
# preemptible partition.
#   bench run experiment=imagenet100 dataset.root=/data/imagenet --config-dir slurm launcher=two_nodes
defaults:
  - slurm

max_jobs: 500           # the site's limit on your jobs; to stay under it, each Slurm job runs several of ours in turn
shard_images: 1024      # an evaluation of more images is split among jobs
checkpoint_seconds: 300
train:
  partition: gpu
  nodes: 2
  gpus: 4               # per node, with one process each; train.batch_size is shared among all eight
  cpus: 8               # per process; they decode the images
  mem_gb: 128           # per node
  minutes: 1440
  setup:
    - module load cuda
    - export NCCL_SOCKET_IFNAME=ib0
  sbatch:               # any other sbatch options
    exclude: gpu07
eval:
  partition: preemptible
  gpus: 1
  mem_gb: 16
  minutes: 120
  parallelism: 64
report:
  partition: cpu
