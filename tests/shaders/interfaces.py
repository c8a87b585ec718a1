"""Seeded GLSL with every kind of interface."""

import random

from vknorm._shaders.glsl import TARGETS

HEAD = """#version 450
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_EXT_scalar_block_layout : require
#extension GL_EXT_samplerless_texture_functions : require
"""
# A scalar -> what the names of its vectors start with
SCALARS = {"float": "", "int": "i", "uint": "u", "double": "d", "float16_t": "f16"}
SCALARS |= {f"{u}int{n}_t": f"{u or 'i'}{n}" for u in ("", "u") for n in (8, 16, 64)}
ACCESS = ("", "readonly", "writeonly")
ORDERS = ("row_major", "column_major")


class Generated:
    """`uses` says for each (set, binding) whether it is used, and whether it is written."""

    def __init__(self, seed, formats):
        self.target, self.uses = TARGETS[seed % 4], {}
        self._random, self._count = random.Random(seed), 0
        self._lines, self._body, self._structs = [], [], []
        pick, sample = self._random.choice, self._random.sample
        # Half of them keep to layouts that need no feature.
        self._tight = seed // 4 % 2
        self._constants()
        for _ in range(3):
            members, leaf, scalar = self._members(pick((1, 2, 3)))
            self._lines.append(f"struct {(name := self._name('S'))} {{ {'; '.join(members)}; }};")
            self._structs.append((name, f".{leaf}", scalar))
        self._push()
        self._lines.append("layout(set = 0, binding = 20) buffer Sum { float sum; };")
        self.uses[0, 20] = True, True
        first, *places = sample([(s, b) for s in (0, 1, 3) for b in range(12)], 7)
        self._image(first, formats[seed % len(formats)])
        for place in places:
            pick((self._buffer, self._buffer, self._uniform, self._sampled))(place)
        self.source = "\n".join([HEAD, *self._lines, "void main() {", *self._body, "}"])

    def _name(self, prefix):
        self._count += 1
        return f"{prefix}{self._count}"

    def _constants(self):
        pick, ids = self._random.choice, self._random.sample(range(40), 16)
        self.size, self.defaults = [pick((1, 2, 5)) for _ in "xyz"], {}
        sizes = [f"local_size_{axis} = {n}" for axis, n in zip("xyz", self.size, strict=True)]
        sizes += [f"local_size_{axis}_id = {ids.pop()}" for axis in "xyz" if pick((0, 0, 1))]
        self._lines.append(f"layout({', '.join(sizes)}) in;")
        for kind in self._random.sample([*SCALARS, "bool"], 4):
            value = self._random.randint(0 if kind[0] == "u" else -100, 100)
            value = value / 4 if kind[0] in "fd" else value % 2 if kind == "bool" else value
            name = self._name("C")
            self.defaults[name] = value << 33 if "int64" in kind else value
            value = f"{value}l << 33" if "int64" in kind else value
            self._lines.append(
                f"layout(constant_id = {ids.pop()}) const {kind} {name} = {kind}({value});"
            )
            self._body.append(f"sum += float({name});")
        self._lines.append(f"layout(constant_id = {ids.pop()}) const int N = {pick((1, 2, 3))};")
        self._lines.append("shared float room[N * 2 + 1];")
        self._body.append("room[gl_LocalInvocationIndex] = sum; barrier(); sum += room[0];")

    def _type(self):
        """Return a type, the way to one of its scalars, and the type of that."""
        pick, sizes = self._random.choice, (2, 3, 4)
        scalar = pick([*SCALARS, "float", "float", "int"])
        real = pick(("float", "float", "double", "float16_t"))
        matrix = f"{SCALARS[real]}mat{pick(sizes)}x{pick(sizes)}", "[0][1]", real
        vector = f"{SCALARS[scalar]}vec{pick(sizes)}", ".y", scalar
        return pick([(scalar, "", scalar), vector, vector, matrix, *self._structs[-2:]])

    def _members(self, count, endless=False):
        members = []
        for left in reversed(range(count)):
            (kind, leaf, scalar), name = self._type(), self._name("m")
            lengths = [self._random.randint(1, 3) for _ in range(self._random.choice((0, 0, 1, 2)))]
            lengths = [""] * (endless and not left) + lengths
            members.append(f"{kind} {name}" + "".join(f"[{n}]" for n in lengths))
        return members, name + "[0]" * len(lengths) + leaf, scalar

    def _block(self, layout, qualifiers, endless=False):
        """Return one of its scalars, and the type of that."""
        pick = self._random.choice
        members, leaf, scalar = self._members(pick((1, 1, 2, 4)), endless)
        marks = [[pick(ORDERS)] if "mat" in member else [] for member in members]
        marks[-1] += ["offset = 1048576"] * pick((0, 0, 1))
        inside = "".join(
            f"layout({', '.join(mark)}) " * bool(mark) + f"{member}; "
            for mark, member in zip(marks, members, strict=True)
        )
        name, instance = self._name("Block"), pick(("", self._name("b")))
        layout += f", {pick(ORDERS)}" + pick(("", "", ", scalar", ", std430")) * self._tight
        self._lines.append(f"layout({layout}) {qualifiers} {name} {{ {inside}}} {instance};")
        return f"{instance}.{leaf}".lstrip("."), scalar

    def _use(self, place, read, write):
        """Take one of the statements, or none."""
        statement = self._random.choice([*filter(None, (read, write))] * 2 + [""])
        used, written = self.uses.get(place, (False, False))
        self.uses[place] = used or bool(statement), written or (bool(write) and statement == write)
        self._body.append(statement)

    def _push(self):
        self._body.append(f"sum += float({self._block('push_constant', 'uniform')[0]});")

    def _buffer(self, place):
        pick = self._random.choice
        for _ in range(pick((1, 1, 2, 3))):
            access = pick(ACCESS)
            leaf, scalar = self._block(_at(place), f"{access} buffer", pick((False, True)))
            read = f"sum += float({leaf});" * (access != "writeonly")
            self._use(place, read, f"{leaf} = {scalar}(1);" * (access != "readonly"))

    def _uniform(self, place):
        self._use(place, f"sum += float({self._block(_at(place), 'uniform')[0]});", "")

    def _image(self, place, format):
        name, axes = self._name("image"), self._random.randint(1, 3)
        access, prefix = (
            self._random.choice(ACCESS),
            "u" * format.endswith("ui") or "i" * format.endswith("i"),
        )
        self._lines.append(
            f"layout({_at(place)}, {format}) {access} uniform {prefix}image{axes}D {name};"
        )
        read = f"sum += float(imageLoad({name}, {_origin(axes)}).x);" * (access != "writeonly")
        write = f"imageStore({name}, {_origin(axes)}, {prefix}vec4(1));" * (access != "readonly")
        self._use(place, read, write)

    def _sampled(self, place):
        pick = self._random.choice
        name, axes, prefix = self._name("t"), pick((1, 2, 3)), pick(("", "i", "u"))
        kind, image = pick(("sampler", "texture")), name
        self._lines.append(f"layout({_at(place)}) uniform {prefix}{kind}{axes}D {name};")
        if kind == "texture":
            self._lines.append(f"layout({_at(other := (2, self._count))}) uniform sampler s{name};")
            image = f"{prefix}sampler{axes}D({name}, s{name})"
        self._use(place, f"sum += float(textureLod({image}, {_origin(axes)}, 0).x);", "")
        if kind == "texture":
            self.uses[other] = self.uses[place]


def _at(place):
    return f"set = {place[0]}, binding = {place[1]}"


def _origin(axes):
    return f"ivec{axes}(0)" if axes > 1 else "0"
