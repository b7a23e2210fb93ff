# The Coherent Overlap paper's census. It has 2,048 records each of C4, Python code, arXiv and chat:
# name the four after --data, and each gives a quarter of the sources.
sources: 8192
basis_rank: 128
support: 2048
neighbours: 256
controls: 5
draws: 1000
# Our own choices: 2 GiB for each layer of a model 2,048 wide.
tokens: 262144
measured_tokens: 4096
