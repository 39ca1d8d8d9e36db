"""Times crossthreat and its peers side by side, and prints accuracy beside time. Run it on an idle machine.

    python -m analysis.speed CIFAR_FOLDER [advex beyond deep operations others training renders sweep growth large]

It exits with 1 if a target is missed.
"""

from analysis.comparison import run_parts
from analysis.speed import attacks, commands, operations, renders, reports, training

if __name__ == "__main__":
    run_parts(
        __doc__,
        advex=attacks.against_advex,
        beyond=attacks.five_more,
        deep=attacks.on_a_deep_network,
        operations=operations.host_work,
        others=attacks.against_others,
        training=training.training_step,
        renders=renders.render_cost,
        sweep=commands.default_sweep,
        growth=commands.growth,
        large=reports.large_folders,
    )
