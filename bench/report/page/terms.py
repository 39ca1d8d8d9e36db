"""What the page's words and flags mean."""

from typing import NamedTuple

from bench.store.collapse import COLLAPSED
from bench.store.transfers import TRANSFER_STRONGER

TERMS = {
    "row": "A way of training, such as against one distortion at one size, or a model that was imported. "
    "Its seeds share the row.",
    "ladder": "The sizes ε at which an attack is run, from the smallest to the largest.",
    "rung": "A place on a ladder, counted from the smallest size. One rung is another ε for each attack.",
    "ladder mean": "The mean of the accuracies at all the sizes of a ladder. It is not the accuracy at any one size.",
    "union": "The share of images that survive every attack at one rung: the accuracy against an adversary who may "
    "choose the distortion for each image.",
    "interval": "The range that holds the true value with 95% confidence, given the luck of the sample of images. "
    "It says nothing of the luck of training, or of a stronger attack.",
    "near tie": "A row whose gap to the best could be luck. The 95% interval of that gap includes zero, either over "
    "the same images or, if both rows have several seeds, over the seeds.",
    "seed": "A training run. Runs that differ only in their random numbers share a row, which gives their mean "
    "± their standard deviation.",
    "collapsed": "The model learnt nothing: it is at chance, or names one class whatever it sees. No attack can move "
    "it, so it looks robust at large sizes. It is shown, but wins nothing.",
    "protocol": "The attack algorithms, their budgets and the checks with which each accuracy is measured.",
    "flag": "A failed check on one model under one attack, marked †. The accuracy may not be the true one.",
    "ATA": "Adversarial training accuracy: at each size of an attack, the best accuracy among the models that were "
    "trained against that attack.",
    "UAR": "Unforeseen attack robustness: a model's accuracies over a ladder, summed, as a percentage of the summed "
    "ATA. At 100 it is as robust as the models that were trained for that attack.",
}


class Flag(NamedTuple):
    title: str
    meaning: str
    advice: str


_HIDDEN = "Treat the accuracy as too high. "
FLAGS = {
    "zero_gradient": Flag(
        "No gradient",
        "For some surviving images the gradient was zero, so the attack had nothing to follow.",
        _HIDDEN + "Give the model a differentiable stand-in for any step that rounds or saturates, and make it "
        "return logits. Then attack it again.",
    ),
    "misleading_gradient": Flag(
        "Misleading gradient",
        "The gradient does not foretell what a step does, so the model may be hiding the true one.",
        _HIDDEN + "Write an adaptive attack for this defence, and try examples that were made on other models.",
    ),
    "non_finite": Flag(
        "NaN or infinity",
        "The attack met NaN or infinity. Those images count as broken, so the accuracy may be too low.",
        "Look for a division by zero, a root or a logarithm in the model or the distortion, and attack again.",
    ),
    "not_converged": Flag(
        "Not converged",
        "Images were still breaking when the attack stopped.",
        _HIDDEN + "Attack again with the thorough protocol, or with more steps.",
    ),
    "random_stronger": Flag(
        "Random points did better",
        "Random points broke images that the attack did not, which is a sign of a masked gradient.",
        _HIDDEN + "Attack again with the thorough protocol. If the flag stays, write an adaptive attack.",
    ),
    "gradient_free_stronger": Flag(
        "A gradient-free search did better",
        "A search without gradients broke images that the attack did not, which is a sign of a masked gradient.",
        _HIDDEN + "Attack again with the thorough protocol, which gives that search every surviving image.",
    ),
    TRANSFER_STRONGER: Flag(
        "Another model's examples did better",
        "Examples that were made on another model broke many images that the attack on this one did not, which is a "
        "sign of a masked gradient. They count as broken.",
        _HIDDEN + "Attack again with the thorough protocol. If the flag stays, write an adaptive attack.",
    ),
    "unbounded_survives": Flag(
        "Survives any size",
        "Images survived a size at which any image can be reached. Only a failing attack allows that.",
        "Do not report this accuracy. Find what blocks the attack, and write an adaptive one.",
    ),
    COLLAPSED: Flag(
        "Collapsed",
        TERMS["collapsed"],
        "Do not report it as robust. Train it again at a smaller size, with a longer ramp of ε, or with a lower "
        "learning rate.",
    ),
}


def flag(name: str) -> Flag:
    """A folder from a later version may hold a flag that this one does not know."""
    return FLAGS.get(name) or Flag(
        name.replace("_", " ").capitalize(), "A check of this name failed.", "Treat the accuracy as in doubt."
    )
