"""From settings to jobs and their ids. Whatever can be refused is refused here, before any work starts."""
