"""The instructions of AVX-512 whose meaning is that of one in AVX, at other lengths or lanes."""

from itertools import product

from stoke.isa.semantics.extended.recipes import (
    BW,
    DQ,
    VBMI,
    F,
    Trait,
    definition_of,
    evex,
    inherit,
)
from stoke.isa.semantics.vector import moves, shuffles
from stoke.isa.semantics.vector.conversions import WIDENING
from stoke.isa.semantics.vector.families import BINARY, UNARY

_EITHER_WAY = "v, v/m | m, v"
_MOVE, _SHUFFLE = Trait.NO_BROADCAST, Trait.WHOLE

# Integers.
inherit("vpaddd vpaddq vpsubd vpsubq vpabsd vpmulld vpmuldq vpmuludq", F)
inherit("vpminsd vpminud vpmaxsd vpmaxud vpsllvd vpsllvq vpsrlvd vpsrlvq vpsravd", F)
inherit("vpaddb vpaddw vpsubb vpsubw vpabsb vpabsw vpavgb vpavgw", BW)
inherit("vpaddsb vpaddsw vpaddusb vpaddusw vpsubsb vpsubsw vpsubusb vpsubusw", BW)
inherit("vpminsb vpminsw vpminub vpminuw vpmaxsb vpmaxsw vpmaxub vpmaxuw", BW)
inherit("vpmullw vpmulhw vpmulhuw vpmulhrsw", BW)
inherit("vpmaddubsw", BW, Trait.WHOLE, 16)
inherit("vpmaddwd", BW, Trait.WHOLE, 32)
inherit("vpsadbw", BW, Trait.UNMASKED)
evex(UNARY, F, vpabsq=64)(definition_of("vpabsd"))
evex(BINARY, DQ, vpmullq=64)(definition_of("vpmulld"))
for _name in ("vpmins", "vpminu", "vpmaxs", "vpmaxu", "vpsrav"):
    evex(BINARY, F, **{f"{_name}q": 64})(definition_of(f"{_name}d"))
for _name in ("vpand", "vpandn", "vpor", "vpxor"):
    evex(BINARY, F, **{f"{_name}d": 32, f"{_name}q": 64})(definition_of(_name))
for _name in ("vpsll", "vpsrl", "vpsra"):
    evex(BINARY, BW, **{f"{_name}vw": 16})(definition_of(f"{_name}vd"))
    for _needs, _lanes in ((BW, {f"{_name}w": 16}), (F, {f"{_name}d": 32, f"{_name}q": 64})):
        evex("v, v/m, i8", _needs, **_lanes)(definition_of(f"{_name}d"))
        evex("v, v, x/m128", _needs, Trait.WHOLE, **_lanes)(definition_of(f"{_name}d"))
for _name in ("vpslldq", "vpsrldq"):
    evex("v, v/m, i8", BW, Trait.UNMASKED, **{_name: 8})(definition_of(_name))

# Floats.
for _type in ("ps", "pd", "ss", "sd"):
    for _name in ("vadd", "vsub", "vmul", "vdiv", "vsqrt"):
        inherit(_name + _type, F, Trait.ROUNDS)
    inherit(f"vmin{_type} vmax{_type}", F, Trait.SILENCES)
    _fused = (
        "vfmadd",
        "vfmsub",
        "vfnmadd",
        "vfnmsub",
        *("vfmaddsub", "vfmsubadd") * ("p" in _type),
    )
    for _name, _order in product(_fused, ("132", "213", "231")):
        inherit(_name + _order + _type, F, Trait.ROUNDS)
inherit("vandps vandpd vandnps vandnpd vorps vorpd vxorps vxorpd", DQ)
inherit("vcomiss vcomisd vucomiss vucomisd", F, Trait.UNMASKED | Trait.SILENCES)
inherit("vcvtdq2ps vcvtps2dq vcvtpd2dq vcvtpd2ps vcvtsd2ss", F, Trait.ROUNDS, 32)
inherit("vcvttps2dq vcvttpd2dq", F, Trait.SILENCES, 32)
inherit("vcvtps2pd vcvtss2sd", F, Trait.SILENCES, 64)
evex(WIDENING, F, Trait.NONE, 64, vcvtdq2pd=32)(definition_of("vcvtdq2pd"))
inherit("vcvtsi2ss vcvtss2si vcvtsd2si", F, Trait.UNMASKED | Trait.ROUNDS)
inherit("vcvttss2si vcvttsd2si", F, Trait.UNMASKED | Trait.SILENCES)
evex("x, x, r32/m32", F, Trait.UNMASKED, vcvtsi2sd=64)(definition_of("vcvtsi2sd"))
evex("x, x, r64/m64", F, Trait.UNMASKED | Trait.ROUNDS, vcvtsi2sd=64)(definition_of("vcvtsi2sd"))

# Moves.
inherit("vmovaps vmovapd", F, _MOVE | Trait.ALIGNED)
inherit("vmovups vmovupd vmovss vmovsd", F, _MOVE)
evex(_EITHER_WAY, F, _MOVE | Trait.ALIGNED, vmovdqa32=32, vmovdqa64=64)(moves.move)
evex(_EITHER_WAY, F, _MOVE, vmovdqu32=32, vmovdqu64=64)(moves.move)
evex(_EITHER_WAY, BW, _MOVE, vmovdqu8=8, vmovdqu16=16)(moves.move)
inherit("vmovd vmovq vmovlps vmovlpd vmovhps vmovhpd vmovlhps vmovhlps", F, Trait.UNMASKED)
inherit("vextractps vinsertps", F, Trait.UNMASKED)
inherit("vpextrb vpextrw vpinsrb vpinsrw", BW, Trait.UNMASKED)
inherit("vpextrd vpextrq vpinsrd vpinsrq", DQ, Trait.UNMASKED)
inherit("vmovsldup vmovshdup", F, _MOVE | Trait.WHOLE)
evex("v, v/m", F, _MOVE | Trait.WHOLE | Trait.FROM_256, vmovddup=64)(moves.duplicate_even_lanes)
evex("v, v/m64", F, Trait.WHOLE | Trait.ONLY_128, vmovddup=64)(moves.duplicate_even_lanes)
for _sign in "sz":
    inherit(f"vpmov{_sign}xbw", BW, _MOVE, 16)
    inherit(f"vpmov{_sign}xbd vpmov{_sign}xwd", F, _MOVE, 32)
    inherit(f"vpmov{_sign}xbq vpmov{_sign}xwq vpmov{_sign}xdq", F, _MOVE, 64)

# Broadcasts, and blocks of 128 or 256 bits.
inherit("vpbroadcastd vpbroadcastq vbroadcastss", F)
inherit("vpbroadcastb vpbroadcastw", BW)
evex("v, r32", BW, vpbroadcastb=8, vpbroadcastw=16)(moves.broadcast)
evex("v, r32", F, vpbroadcastd=32)(moves.broadcast)
evex("v, r64", F, vpbroadcastq=64)(moves.broadcast)
evex("v, x/m64", F, Trait.FROM_256, vbroadcastsd=64)(moves.broadcast)
evex("v, x/m64", DQ, Trait.FROM_256, 32, vbroadcastf32x2=64)(moves.broadcast)
evex("v, x/m64", DQ, Trait.NONE, 32, vbroadcasti32x2=64)(moves.broadcast)
for _type, (_lane, _count, _needs) in product(
    "if", ((32, 4, F), (64, 2, DQ), (32, 8, DQ), (64, 4, F))
):
    _name, _block = f"{_type}{_lane}x{_count}", _lane * _count
    _part, _traits = ("x/m128", Trait.FROM_256) if _block == 128 else ("y/m256", Trait.ONLY_512)
    evex(f"v, m{_block}", _needs, _traits, _lane, **{f"vbroadcast{_name}": _block})(moves.broadcast)
    _traits |= Trait.WHOLE
    evex(f"{_part}, v, i8", _needs, _traits, _lane, **{f"vextract{_name}": _block})(moves.extract)
    evex(f"v, v, {_part}, i8", _needs, _traits, _lane, **{f"vinsert{_name}": _block})(moves.insert)

# Shuffles.
inherit("vpshufd vshufps vshufpd vpermilps vpermilpd", F, _SHUFFLE)
inherit("vpunpckldq vpunpckhdq vpunpcklqdq vpunpckhqdq", F, _SHUFFLE)
inherit("vunpcklps vunpckhps vunpcklpd vunpckhpd", F, _SHUFFLE)
inherit("vpshufb vpshuflw vpshufhw vpalignr", BW, _SHUFFLE)
inherit("vpunpcklbw vpunpckhbw vpunpcklwd vpunpckhwd", BW, _SHUFFLE)
inherit("vpacksswb vpackuswb", BW, _SHUFFLE, 8)
inherit("vpackssdw vpackusdw", BW, _SHUFFLE, 16)
_ACROSS = _SHUFFLE | Trait.FROM_256
evex("v, v/m, i8", F, _ACROSS, vpermq=64, vpermpd=64)(shuffles.permute)
evex(BINARY, F, _ACROSS, vpermd=32, vpermps=32, vpermq=64, vpermpd=64)(shuffles.look_up)
evex(BINARY, BW, _SHUFFLE, vpermw=16)(shuffles.look_up)
evex(BINARY, VBMI, _SHUFFLE, vpermb=8)(shuffles.look_up)
