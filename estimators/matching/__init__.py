"""Matchers: each says where points of one picture lie in another."""
