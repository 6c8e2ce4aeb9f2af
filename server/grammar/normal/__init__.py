"""Brings any JSON schema into a normal form that every call style can enforce.

`keywords` reads a schema as a formula over shapes, `solver` works a formula out to a list of shapes, and `writer`
writes those as a schema again. Whatever a step cannot do exactly it loosens, and notes the keyword.
"""
