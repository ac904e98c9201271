"""Print the API reference as Markdown: python docs/build_api.py > docs/api.md"""

import inspect
import re
import textwrap

import skds
from skds.formats.npy.saving import Appender

# The most used names come first. All others follow in the order of the code.
FIRST = ["DSS", "Recipe", "Loader", "Ragged", "DSSDisk", "DSSLazy", "SKDict", "Stream"]
FIRST_METHODS = {
    "DSS": "open split filter define fuse balanced kfeed predict metrics to_npy from_npy loader",
    "Recipe": "fit impute encode standardize stack keras_model",
}
FIELDS = ("Parameters", "Other Parameters", "Attributes", "Returns", "Raises")


def markdown(docstring):
    text, *sections = re.split(r"\n\n(\w[\w ]*)\n-+\n", docstring)
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title in FIELDS:
            items = re.findall(r"^(\S.*)((?:\n(?: .*)?(?=\n|$))*)", body, re.MULTILINE)
            lines = (
                f"- `{head}`{textwrap.indent(textwrap.dedent(rest), '  ')}" for head, rest in items
            )
            text += f"\n\n**{title}**\n\n" + "\n".join(lines)
        else:
            text += f"\n\n```pycon\n{body}\n```"
    return re.sub(r"(?<!`)``(?!`)", "`", text)


def signature(item):
    if isinstance(item, property) or item in (skds.Loader, skds.Summary, skds.Sampler, Appender):
        return ""
    if isinstance(item, type) and issubclass(item, Exception):
        return ""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for name, parameter in inspect.signature(item).parameters.items()
        if name != "self"
    ]
    text = re.sub(r"<function (\w+) at \w+>", r"np.\1", str(inspect.Signature(parameters)))
    return re.sub(r"<object .*?>|Ellipsis", "...", text)


def own_members(cls):
    """Those that no other public class has documented."""
    bases = [base for base in cls.__mro__ if base.__module__.startswith("skds")]
    public = [base for base in bases[1:] if base.__name__ in skds.__all__]
    for base in bases:
        if not any(base in other.__mro__ for other in public):
            for name in vars(base):
                member = getattr(cls, name, None)
                if name[0] != "_" and (inspect.isroutine(member) or isinstance(member, property)):
                    yield name, member


def entries():
    names = [*FIRST, *(name for name in skds.__all__ if name not in FIRST)]
    for item in [*(getattr(skds, name) for name in names), Appender]:
        yield "##", item.__name__, item
        if isinstance(item, type):
            members = dict(own_members(item))
            for name in dict.fromkeys([*FIRST_METHODS.get(item.__name__, "").split(), *members]):
                yield "###", f"{item.__name__}.{name}", members[name]


def reference():
    pages = ["# API reference", "Built from the docstrings by `make docs`."]
    for owner, methods in FIRST_METHODS.items():
        links = (f"[`{name}`](#{owner.lower()}{name})" for name in methods.split())
        pages.append(f"The most used methods of `{owner}` are {', '.join(links)}.")
    for level, name, item in entries():
        pages.append(f"{level} {name}")
        if arguments := signature(item):
            pages.append(f"`{name.split('.')[-1]}{arguments}`")
        pages.append(markdown(inspect.cleandoc(item.__doc__)))
    return "\n\n".join(pages)


if __name__ == "__main__":
    print(reference())
