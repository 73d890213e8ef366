#pragma once

#include <cstdint>

// The instructions that selection may use: X(mnemonic, operands). The letters name the encoder's way of passing them:
// g a general register, v a vector register, k a mask register, t a matrix register, i an immediate, a an address, and
// x a register or memory. A list of macro calls is the one way to get an enumerator, a name and a call of Xbyak from
// one line.
// clang-format off
#define KILN_X64_OPCODES(X) \
  X(add, gn) X(sub, gn) X(and_, gn) X(or_, gn) X(xor_, gn) X(cmp, gn) X(shl, gi) X(shr, gi) X(sar, gi) X(mov, gx) \
  X(prefetcht0, a) X(prefetcht1, a) X(sfence, bare) \
  X(vaddps, vvx) X(vsubps, vvx) X(vmulps, vvx) X(vdivps, vvx) X(vminps, vvx) X(vmaxps, vvx) X(vsqrtps, vx) \
  X(vfmadd231ps, vvx) X(vfmadd213ps, vvx) X(vfmadd132ps, vvx) X(vroundps, vxi) X(vrndscaleps, vxi) \
  X(vpaddd, vvx) X(vpsubd, vvx) X(vpmulld, vvx) X(vpminsd, vvx) X(vpmaxsd, vvx) \
  X(vpslld, vxi) X(vpsrld, vxi) X(vpsrad, vxi) X(vandps, vvx) X(vandnps, vvx) X(vorps, vvx) X(vxorps, vvx) \
  X(kandw, kkk) X(korw, kkk) X(kxorw, kkk) \
  X(vcmpps, either_vxi) X(vpcmpd, kvxi) X(vpcmpeqd, vvx) X(vpcmpgtd, vvx) X(vmovmskps, gv) \
  X(vblendps, vvxi) X(vblendvps, vvxv) X(vblendmps, vvx) \
  X(vcvtdq2ps, vx) X(vcvtps2dq, vx) X(vcvtph2ps, vx) X(vcvtps2ph, xvi) X(vcvtneps2bf16, vx) \
  X(vpmovsxbd, vx) X(vpmovzxbd, vx) X(vpmovzxwd, vx) X(vpmovsdb, xv) X(vpmovusdb, xv) X(vpmovusdw, xv) \
  X(vpackssdw, vvx) X(vpackusdw, vvx) X(vpacksswb, vvx) X(vpackuswb, vvx) \
  X(vpmaddwd, vvx) X(vpdpbusd, vnni) X(vpdpwssd, vnni) X(vdpbf16ps, vvx) X(vcvtne2ps2bf16, vvx) X(vpermw, vvx) \
  X(vpsllw, vxi) X(vpsrlw, vxi) X(vpsraw, vxi) \
  X(ldtilecfg, a) X(tilerelease, bare) X(tilezero, t) X(tileloadd, t_rows) X(tileloaddt1, t_rows) X(tilestored, rows_t) \
  X(tdpbf16ps, ttt) X(tdpbssd, ttt) X(tdpbsud, ttt) X(tdpbusd, ttt) X(tdpbuud, ttt) \
  X(vunpcklps, vvx) X(vunpckhps, vvx) X(vshufps, vvxi) X(vperm2f128, vvxi) X(vshuff32x4, vvxi) \
  X(vpermps, vvx) X(vpermt2ps, vvx) X(vinsertf128, vvxi) X(vextractf128, xvi) \
  X(vaddpd, vvx) X(vsubpd, vvx) X(vmulpd, vvx) X(vdivpd, vvx) X(vminpd, vvx) X(vmaxpd, vvx) X(vsqrtpd, vx) \
  X(vfmadd231pd, vvx) X(vfmadd213pd, vvx) X(vroundpd, vxi) X(vrndscalepd, vxi) X(vcvtps2pd, vx) X(vcvtpd2ps, vx) \
  X(vpaddq, vvx) X(vpsubq, vvx) X(vpmullq, vvx) X(vpmuludq, vvx) X(vpsllq, vxi) X(vpsrlq, vxi) X(vpsraq, vxi) \
  X(vcmppd, either_vxi) X(vpcmpq, kvxi) X(vpcmpuq, kvxi) X(vpcmpeqq, vvx) X(vpcmpgtq, vvx) X(vblendmpd, vvx) \
  X(vpmovsxdq, vx) X(vpmovzxdq, vx) X(kshiftrw, kki) X(kunpckbw, kkk) X(vbroadcastsd, vx) X(vmovupd, transfer) \
  X(vbroadcastss, vx) X(vpbroadcastb, vx) X(vpbroadcastw, vx) \
  X(vmovups, transfer) X(vmovdqu8, transfer) X(vmovdqu16, transfer) X(vmovq, transfer) X(vmovd, transfer) \
  X(vmovntps, av) X(vmaskmovps, masked_transfer) \
  X(vpinsrb, insert) X(vpinsrw, insert) X(vpinsrd, insert) X(vpextrb, xvi) X(vpextrw, xvi) X(vpextrd, xvi)

// These take more than one call of Xbyak, or a choice between calls. Each is a function of the encoder.
#define KILN_X64_SEQUENCES(X) \
  X(lea) X(imul) X(mul_high) X(quotient) X(remainder) X(cmov) X(set) X(vmovd_general) X(vmovd_signed) \
  X(compare_exchange) X(exit)
// clang-format on

namespace kiln::codegen::x64 {

enum class Opcode : uint8_t {
#define KILN_ENUMERATOR(mnemonic, ...) mnemonic,
  KILN_X64_OPCODES(KILN_ENUMERATOR) KILN_X64_SEQUENCES(KILN_ENUMERATOR)
#undef KILN_ENUMERATOR
};

/// The rounding immediate: to nearest even, with no inexact exception.
inline constexpr int nearest = 8;

}  // namespace kiln::codegen::x64
