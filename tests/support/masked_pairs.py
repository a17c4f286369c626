"""Pairs of programs with AVX-512 and the cryptographic extensions, which are equivalent."""

from functools import partial

from support.proofs import pair

X1, X2, X3 = "v128(v128)", "v128(v128,v128)", "v128(v128,v128,v128)"
Y2, Y3, Z2, Z3 = (
    "v256(v256,v256)",
    "v256(v256,v256,v256)",
    "v512(v512,v512)",
    "v512(v512,v512,v512)",
)

EQUIVALENT = {
    "majority": (
        "vpxor xmm3, xmm0, xmm1; vpand xmm3, xmm3, xmm2; vpand xmm0, xmm0, xmm1;"
        "vpor xmm0, xmm0, xmm3",
        "vpternlogq xmm0, xmm1, xmm2, 0xe8",
        X3,
    ),
    "rotation": (
        "vpslld zmm2, zmm0, 7; vpsrld zmm0, zmm0, 25; vpord zmm0, zmm0, zmm2;"
        "vpaddd zmm0, zmm0, zmm1",
        "vprold zmm17, zmm0, 7; vpaddd zmm0, zmm1, zmm17",
        Z2,
    ),
    "conditional sum": (
        "vpcmpgtd ymm3, ymm1, ymm2; vpand ymm3, ymm3, ymm1; vpaddd ymm0, ymm0, ymm3",
        "vpcmpltd k1, ymm2, ymm1; vpaddd ymm0{k1}, ymm0, ymm1",
        Y3,
    ),
    "least": (
        "vpminuq zmm0, zmm0, zmm1",
        "vpcmpltuq k2, zmm1, zmm0; vpblendmq zmm0{k2}, zmm0, zmm1",
        Z2,
    ),
    "zeroing": (
        "kmovd k1, edi; vpmovm2w ymm2, k1; vpsubw ymm0, ymm0, ymm1; vpand ymm0, ymm0, ymm2",
        "kmovw k3, edi; vpsubw ymm0{k3}{z}, ymm0, ymm1",
        "v256(v256,v256,u32)",
    ),
    "two tests": (
        "vptestmb k1, xmm0, xmm0; vpcmpeqb k2, xmm1, xmm2; kandw k1, k1, k2; kmovw eax, k1",
        "vpcmpeqb k4, xmm2, xmm1; vptestmb k0{k4}, xmm0, xmm0; kmovd eax, k0",
        "u32(v128,v128,v128)",
    ),
    "any": (
        "vpcmpeqd ymm0, ymm0, ymm1; vptest ymm0, ymm0; setne al",
        "vpcmpeqd k1, ymm0, ymm1; kortestb k1, k1; setne al",
        "u8(v256,v256)",
    ),
    "broadcast": (
        "vpbroadcastq zmm2, [rdi]; vpxorq zmm0, zmm0, zmm2; vpsubq zmm0, zmm0, zmm1",
        "vpxorq zmm0, zmm0, [rdi]{1to8}; vpsubq zmm0, zmm0, zmm1",
        "v512(v512,v512,ptr)",
    ),
    "masked load": (
        "vpmaskmovd xmm2, xmm1, [rdi]; vpaddd xmm0, xmm0, xmm2",
        "vpmovd2m k1, xmm1; vpaddd xmm0{k1}, xmm0, [rdi]",
        "v128(v128,v128,ptr)",
    ),
    "masked store": (
        "vpmaskmovq [rdi], ymm1, ymm0",
        "vpmovq2m k5, ymm1; vmovdqu64 [rdi]{k5}, ymm0",
        "void(v256,v256,ptr)",
    ),
    "conditional store": (
        "test sil, 1; je .Ldone; mov [rdi], edx; .Ldone:",
        "kmovw k1, esi; vmovd xmm0, edx; vmovss [rdi]{k1}, xmm0",
        "void(ptr,u32,u32)",
    ),
    "tail": (
        "mov eax, -1; bzhi eax, eax, edx; kmovd k1, eax; vmovdqu8 xmm0{k1}{z}, [rsi];"
        "vmovdqu8 [rdi]{k1}, xmm0",
        "mov ecx, 0xffff; bzhi ecx, ecx, edx; kmovw k2, ecx; vmovdqu8 xmm16{k2}, [rsi];"
        "vmovdqu8 [rdi]{k2}, xmm16",
        "void(ptr,ptr,u32)",
    ),
    "five bytes": (
        "mov eax, [rdi]; movzx ecx, byte ptr [rdi+4]; shl rcx, 32; or rax, rcx",
        "mov eax, 31; kmovw k1, eax; vmovdqu8 xmm0{k1}{z}, [rdi]; vmovq rax, xmm0",
        "u64(ptr)",
    ),
    "compression": (
        "kmovw k1, esi; vpcompressd [rdi]{k1}, xmm0",
        "kmovw k1, esi; vpcompressd xmm1{k1}{z}, xmm0; and esi, 15; popcnt esi, esi;"
        "mov eax, -1; bzhi eax, eax, esi; kmovw k2, eax; vmovdqu32 [rdi]{k2}, xmm1",
        "void(ptr,u32,v128)",
    ),
    "narrowing": (
        "vpmovdw xmm0, ymm0",
        "vpxor xmm2, xmm2, xmm2; vpblendw ymm0, ymm0, ymm2, 0xaa; vextracti32x4 xmm1, ymm0, 1;"
        "vpackusdw xmm0, xmm0, xmm1",
        "v128(v256)",
    ),
    "two tables": (
        "vpermt2q zmm0, zmm1, zmm2",
        "vpermi2q zmm1, zmm0, zmm2; vmovdqa64 zmm0, zmm1",
        Z3,
    ),
    "alignment": ("vpalignr xmm0, xmm0, xmm1, 8", "valignd xmm0, xmm0, xmm1, 2", X2),
    "funnel": (
        "vpsllw ymm0, ymm0, 3; vpsrlw ymm1, ymm1, 13; vpor ymm0, ymm0, ymm1",
        "vpshldw ymm0, ymm0, ymm1, 3",
        Y2,
    ),
    "dot product": (
        "vpmaddwd xmm1, xmm1, xmm2; vpaddd xmm0, xmm0, xmm1",
        "{vex} vpdpwssd xmm0, xmm2, xmm1",
        X3,
    ),
    "bit counts": (
        "vmovq rax, xmm0; popcnt rax, rax; vpextrq rdx, xmm0, 1; popcnt rdx, rdx;"
        "vmovq xmm0, rax; vpinsrq xmm0, xmm0, rdx, 1",
        "vpopcntq xmm0, xmm0",
        X1,
    ),
    "masked floats": (
        "vaddps ymm3, ymm1, ymm2; vcmpltps ymm4, ymm1, ymm2; vblendvps ymm0, ymm0, ymm3, ymm4",
        "vcmpgtps k1, ymm2, ymm1; vaddps ymm0{k1}, ymm1, ymm2",
        Y3,
    ),
    "rounding": (
        "vaddss xmm2, xmm0, xmm1, {rd-sae}; vmovaps xmm0, xmm2",
        "vaddss xmm0, xmm0, xmm1, {rd-sae}",
        X2,
    ),
    "affine": (
        "vgf2p8affineqb xmm0, xmm0, xmm1, 0x21; vpternlogd xmm0, xmm0, xmm0, 0x55",
        "vgf2p8affineqb xmm0, xmm0, xmm1, 0xde",
        X2,
    ),
    "shift of bytes": (
        "vpaddb xmm0, xmm0, xmm0; vpaddb xmm0, xmm0, xmm0",
        "mov rax, 0x010204081020; vpbroadcastq xmm1, rax; vgf2p8affineqb xmm0, xmm0, xmm1, 0",
        X1,
    ),
    "cipher": (
        "aesenc xmm0, xmm1; aesenc xmm0, xmm2; aesenclast xmm0, xmm1; pxor xmm0, xmm2",
        "vaesenc xmm3, xmm0, xmm1; vpxor xmm1, xmm1, xmm2; vaesenc xmm3, xmm3, xmm2;"
        "vaesenclast xmm0, xmm3, xmm1",
        X3,
    ),
    "carry-less": (
        "movdqa xmm3, xmm0; pclmulqdq xmm0, xmm1, 0x10; pclmulqdq xmm3, xmm1, 0x01;"
        "pxor xmm0, xmm3; pxor xmm0, xmm2",
        "vpclmulqdq xmm3, xmm1, xmm0, 0x10; vpclmulqdq xmm0, xmm1, xmm0, 0x01;"
        "vpternlogq xmm0, xmm2, xmm3, 0x96",
        X3,
    ),
    "hash": (
        "sha256rnds2 xmm1, xmm2, xmm0; pshufd xmm0, xmm0, 0x0e; sha256rnds2 xmm2, xmm1, xmm0;"
        "sha256msg1 xmm2, xmm1; movdqa xmm0, xmm2",
        "movdqa xmm3, xmm2; sha256rnds2 xmm1, xmm2, xmm0; punpckhqdq xmm0, xmm0;"
        "sha256rnds2 xmm3, xmm1, xmm0; movaps xmm0, xmm3; sha256msg1 xmm0, xmm1",
        X3,
    ),
}
_IN_ORDER = ("masked load", "masked store", "tail")


def function_pair(target, rewrite, sig, **options):
    """Of Intel statements with semicolons, without their `ret`."""
    texts = (
        f".intel_syntax noprefix;f:;{each};ret\n".replace(";", "\n") for each in (target, rewrite)
    )
    return pair(*texts, sig, **options)


MAKERS = {name: partial(function_pair, *each, name=name) for name, each in EQUIVALENT.items()}
MAKERS |= {
    f"{name} in order": partial(function_pair, *EQUIVALENT[name], name=name, memory="ordered")
    for name in _IN_ORDER
}
