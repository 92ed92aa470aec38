from tensorflow.contrib import framework


def doubled(structure):
    return framework.nest.map_structure(lambda tensor: 2 * tensor, structure)
