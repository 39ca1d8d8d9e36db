"""The standard search: the attack itself, its schedule of stages, and what one step and one turn do."""
