"""How fast is crossthreat beside its peers?"""
