"""Writes the types, bounds and generics of rustdoc's JSON (format 57, Rust 1.95) as Rust."""

from dataclasses import dataclass
from typing import Any

Json = Any

PRELUDE = set(
    "AsRef Box Clone Copy Default Eq Fn FnMut FnOnce From Future Into IntoFuture Option PartialEq"
    " Result Send Sized String Sync Unpin Vec".split()
)


def tagged(value: Json) -> tuple[str, Json]:
    """Splits one of rustdoc's enums into its tag and its contents."""
    return (value, None) if isinstance(value, str) else next(iter(value.items()))


def angled(parts: list[str]) -> str:
    return f"<{', '.join(parts)}>" if parts else ""


@dataclass(frozen=True)
class Syntax:
    paths: dict[str, Json]
    imported: dict[int, str]
    """The crate's public items by id. The generated file imports each by its name."""
    self_type: str = "Self"
    elided: str = "'_"

    def name(self, item: int) -> str:
        if item in self.imported:
            return self.imported[item]
        # Rustdoc gives the place of the definition, which is often a private module.
        crate, *modules, name = self.paths[str(item)]["path"]
        if crate not in ("std", "core", "alloc"):
            return f"{crate}::{name}"
        if name in PRELUDE and name not in self.imported.values():
            return name
        return "::".join(["std", *modules[: 2 if modules[0] == "os" else 1], name])

    def lifetime(self, lifetime: str | None) -> str:
        return self.elided if lifetime in (None, "'_") else str(lifetime)

    def path(self, path: Json, constraints: tuple[str, ...] = ()) -> str:
        tag, args = tagged(path["args"] or "none")
        if tag == "parenthesized":
            inputs = ", ".join(map(self.type, args["inputs"]))
            return f"{self.name(path['id'])}({inputs}){self.returns(args['output'])}"
        parts = []
        if tag == "angle_bracketed":
            for kind, arg in map(tagged, args["args"]):
                parts.append(self.lifetime(arg) if kind == "lifetime" else self.type(arg))
            for constraint in args["constraints"]:
                value = self.type(constraint["binding"]["equality"]["type"])
                parts.append(f"{constraint['name']} = {value}")
        return self.name(path["id"]) + angled([*parts, *constraints])

    def type(self, type_: Json) -> str:
        tag, inner = tagged(type_)
        if tag == "resolved_path":
            return self.path(inner)
        if tag == "generic":
            return self.self_type if inner == "Self" else inner
        if tag == "primitive":
            return "!" if inner == "never" else inner
        if tag == "tuple":
            return f"({', '.join(map(self.type, inner))}{',' if len(inner) == 1 else ''})"
        if tag == "slice":
            return f"[{self.type(inner)}]"
        if tag == "array":
            return f"[{self.type(inner['type'])}; {inner['len']}]"
        if tag == "borrowed_ref":
            lifetime = f"{self.lifetime(inner['lifetime'])} ".replace("'_ ", "")
            return f"&{lifetime}{'mut ' if inner['is_mutable'] else ''}{self.type(inner['type'])}"
        if tag == "raw_pointer":
            return f"*{'mut' if inner['is_mutable'] else 'const'} {self.type(inner['type'])}"
        if tag == "impl_trait":
            return f"impl {self.bounds(inner)}"
        if tag == "dyn_trait":
            traits = [self.path(bound["trait"]) for bound in inner["traits"]]
            return f"dyn {' + '.join(filter(None, [*traits, inner['lifetime']]))}"
        raise NotImplementedError(f"no rule writes a type of the kind {tag}")

    def returns(self, output: Json) -> str:
        return f" -> {self.type(output)}" if output else ""

    def bounds(self, bounds: list[Json]) -> str:
        parts = []
        for tag, bound in map(tagged, bounds):
            if tag == "outlives":
                parts.append(bound)
            else:
                parts.append("?" * (bound["modifier"] == "maybe") + self.path(bound["trait"]))
        return " + ".join(parts)

    def parameters(self, *all_generics: Json, lifetime: str | None = None) -> str:
        """The list in angle brackets that declares all of these generics."""
        lifetimes = [lifetime] if lifetime else []
        types = []
        for param in (param for generics in all_generics for param in generics["params"]):
            tag, kind = tagged(param["kind"])
            if tag == "lifetime":
                lifetimes.append(": ".join(filter(None, [param["name"], " + ".join(kind["outlives"])])))
            elif not kind["is_synthetic"]:
                types.append(": ".join(filter(None, [param["name"], self.bounds(kind["bounds"])])))
        return angled(lifetimes + types)

    def where(self, *all_generics: Json) -> str:
        parts = []
        for generics in all_generics:
            for predicate in generics["where_predicates"]:
                bound = predicate["bound_predicate"]
                parts.append(f"{self.type(bound['type'])}: {self.bounds(bound['bounds'])}")
        return f" where {', '.join(parts)}" if parts else ""
