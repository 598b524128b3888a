"""Write docs/reference.md from the docstrings. With --check, fail if the committed page is out of date.

Either way it fails if a public name has no docstring. Griffe reads the source without importing it.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

import griffe
from griffe2md import ConfigDict, render_object_docs

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "reference.md"
INTRODUCTION = """\
# API reference

Every public name, by module. `make reference` writes this page from the docstrings. The fields of `Settings`, which
are also the `**keywords` of every entry point, are in [Settings](settings.md).
"""
STYLE: ConfigDict = {
    "filters": ["!."],  # no members: `render` lists them
    "line_length": 100,
    "show_bases": False,
    "show_object_full_path": False,
    "show_root_full_path": False,
    "show_root_members_full_path": False,
    "show_signature_annotations": True,
    "summary": False,
}


def public_modules(module: griffe.Module) -> Iterator[griffe.Module]:
    """Yield each package that has an `__all__`. The command line's is only its entry point."""
    if module.exports and module.path != "lg_compact.cli":
        yield module
    for _, child in sorted(module.modules.items()):
        if not child.is_alias and child.is_init_module:
            yield from public_modules(child)


def public_objects(module: griffe.Module) -> list[griffe.Object]:
    members = (module[str(name)] for name in module.exports or ())
    return [member.final_target if member.is_alias else member for member in members]


def render(item: griffe.Object) -> Iterator[str]:
    """Yield an object's section: its signature and docstring, then a class's fields and its documented methods."""
    yield section(item, heading_level=3)
    members = {name: member for name, member in item.all_members.items() if not name.startswith("_")}
    if not item.is_class or item.name == "Settings":
        return
    fields = [member for member in members.values() if member.is_attribute and is_field(member)]
    if fields:
        yield "**Attributes:**\n\n" + "".join(map(field_line, fields))
    yield from (section(each, heading_level=4) for each in members.values() if each.is_function and each.has_docstring)


def section(item: griffe.Object, heading_level: int) -> str:
    text = render_object_docs(item, {**STYLE, "heading_level": heading_level}, format_md=True)
    return re.sub(r"<code>(.*?)</code>", without_links, text)


def is_field(attribute: griffe.Attribute) -> bool:
    """Say whether an attribute is documented or has a declared type, rather than only assigned in `__init__`."""
    return attribute.has_docstring or attribute.annotation is not None


def field_line(attribute: griffe.Attribute) -> str:
    annotation = f" (`{attribute.annotation}`)" if attribute.annotation else ""
    description = " – " + " ".join(attribute.docstring.value.split()) if attribute.docstring else ""
    return f"- **{attribute.name}**{annotation}{description}\n"


def without_links(annotation: re.Match[str]) -> str:
    """Return a type as plain code. griffe2md links each name in it to an anchor that this page lacks."""
    text = re.sub(r"\[(\w+)\]\(#[^)]*\)", r"\1", annotation[1].replace("\\", ""))
    return f"`{text}`"


def main() -> None:
    package = griffe.load("lg_compact", search_paths=[ROOT], docstring_parser="google", allow_inspection=False)
    assert isinstance(package, griffe.Module)
    sections, undocumented = [INTRODUCTION], []
    for module in public_modules(package):
        objects = public_objects(module)
        undocumented += [item.path for item in objects if not item.has_docstring]
        sections.append(f"## `{module.path}`\n")
        for item in objects:
            sections += render(item)
    if undocumented:
        sys.exit(f"These public names have no docstring: {', '.join(undocumented)}. Write one for each.")
    page = "\n".join(sections)
    if "--check" not in sys.argv:
        PAGE.write_text(page, "utf-8")
    elif page != PAGE.read_text("utf-8"):
        sys.exit("docs/reference.md does not match the docstrings. Run `make reference` and commit the page.")


if __name__ == "__main__":
    main()
