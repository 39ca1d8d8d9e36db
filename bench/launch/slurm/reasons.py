"""Why Slurm keeps a job waiting, in plain words."""

import re

FOR_EVER = {
    "PartitionTimeLimit": "its time limit is over the partition's; lower its minutes",
    "PartitionNodeLimit": "the partition does not allow that many nodes, or has too few up",
    "PartitionConfig|BadConstraints": "no node of the partition has what it asks for",
    r"\w*MaxWall\w*": "its time limit is over that of your QOS or account; lower its minutes",
    r"QOSMin\w*": "your QOS needs a job to ask for more, often for a GPU",
    r"(QOS|Assoc)Max\w*Per(Job|Node)\w*": "it asks for more than one job of your QOS or account may have",
    "InvalidAccount|InvalidQOS|AccountNotAllowed|QOSNotAllowed": "its account or QOS is not allowed there",
}
"""These pass only if the request or the site changes."""
FOR_NOW = {
    "None": "the scheduler has not looked at it yet",
    "Priority": "other jobs come first",
    "Resources|Licenses": "what it asks for is in use",
    "Dependency": "an earlier job of the sweep has to end first",
    "DependencyNeverSatisfied": "the job that it needs has failed; `bench cancel`, and run again",
    "BeginTime": "it was requeued, or has a start time, and may start later",
    "Cleaning": "it was requeued, and its last run is being cleaned up",
    "JobArrayTaskLimit": "as many jobs of its array run as may",
    "JobHeldUser": "it is held; `scontrol release` lets it go",
    r"JobHeld.*|JobHoldMaxRequeue|.*requeued.held.*": "Slurm or an administrator holds it",
    r"Partition(Down|Inactive)": "its partition is closed",
    r"ReqNodeNotAvail.*|NodeDown|Nodes required .*": "its nodes are down, or reserved, perhaps for maintenance",
    "Reservation": "its reservation has not begun",
    r"(QOS|Assoc)Grp\w*(Minutes|Wall)\w*": "your QOS or account has used up its allowance",
    r"(QOS|Assoc|Max)\w*": "your running jobs, or your group's, are at a limit",
}


def in_words(reason: str) -> str:
    known = (words for pattern, words in (FOR_EVER | FOR_NOW).items() if re.fullmatch(pattern, reason))
    return f"{next(known, 'Slurm gives a reason that `man squeue` explains')} ({reason})"


def is_for_ever(reason: str) -> bool:
    return any(re.fullmatch(pattern, reason) for pattern in FOR_EVER)
