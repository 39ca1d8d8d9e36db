# Submits the whole sweep and returns. slurm/ in the repository has commented site profiles that extend this file.
kind: slurm
eval:  # follows train unless set
  partition: ${..train.partition}
  account: ${..train.account}
  qos: ${..train.qos}
  constraint: ${..train.constraint}
  setup: ${..train.setup}
  parallelism: ${..train.parallelism}
report:  # follows eval unless set
  partition: ${..eval.partition}
  account: ${..eval.account}
  qos: ${..eval.qos}
  setup: ${..eval.setup}
