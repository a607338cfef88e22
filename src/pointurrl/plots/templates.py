"""The HTML templates beside this file. Whatever goes into them is escaped."""

from jinja2 import Environment, PackageLoader

TEMPLATES = Environment(loader=PackageLoader("pointurrl.plots", ""), autoescape=True)
