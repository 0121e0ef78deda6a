#!/bin/sh
# Prints the path of a program that installs from conda-forge, or fails.
command -v micromamba || command -v mamba || command -v conda
