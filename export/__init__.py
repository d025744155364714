"""The offline side: maps, simulation, training and evaluation."""
