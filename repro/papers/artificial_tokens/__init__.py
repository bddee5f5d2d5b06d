"""Tsutsui and Crandall 2017: one captioner for several languages, switched by its start token."""
