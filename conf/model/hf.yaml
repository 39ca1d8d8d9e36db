# For `bench evaluate`: a Hugging Face image classifier, or a folder with one, named by model.arch. model=hf/NAME sets both.
source: hf
