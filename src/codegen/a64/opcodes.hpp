#pragma once

#include <cstdint>

// Every instruction that Kiln encodes: X(name, bits, sizes, syntax). The syntax is the GNU assembler's, with a field in
// each pair of angle brackets, and the bits are those of the first size with every field zero. Fields take the operands
// in order:
//
//   <d> <n> <a> <m>  a register, at bit 0, 5, 10 or 16. One that is named again is the same operand.
//   <D>              the same as <d>, for a destination that is also the first source
//   <g>              the instruction's predicate, or one that is all true
//   <T>              the size of operand 0's elements, at bit 22. With <t> a shift holds it.
//   <V>              the size of the memory operand, as a register's letter
//   <e>              the offset of the register before it
//   <U> <S> <B>      the displacement of the memory before it: unsigned or signed in units of its size, or in bytes
//   <u> <s> <c> <j>  an immediate: unsigned, signed, a condition, or the distance of a jump
//   <l> <r>          a shift to the left or the right
//
// `<U10:12>` has 12 bits from bit 10, and `<e21:1,11:1>` has its low bit at 21 and its high bit at 11.
// A row named z_NAME that directly follows NAME is the same operation in SVE.
// clang-format off
#define KILN_A64_OPCODES(X) \
  X(add_x, 0x8b000000, "", "add x<d>, x<n>, x<m>") \
  X(add_to_stack, 0x8b206000, "", "add x<d>, x<n>, x<m>, uxtx") \
  X(add_small, 0x91000000, "", "add x<d>, x<n>, #<u10:12>") \
  X(add_pages, 0x91400000, "", "add x<d>, x<n>, #<u10:12>, lsl #12") \
  X(sub_x, 0xcb000000, "", "sub x<d>, x<n>, x<m>") \
  X(sub_small, 0xd1000000, "", "sub x<d>, x<n>, #<u10:12>") \
  X(sub_pages, 0xd1400000, "", "sub x<d>, x<n>, #<u10:12>, lsl #12") \
  X(subs_small, 0xf1000000, "", "subs x<d>, x<n>, #<u10:12>") \
  X(and_x, 0x8a000000, "", "and x<d>, x<n>, x<m>") \
  X(orr_x, 0xaa000000, "", "orr x<d>, x<n>, x<m>") \
  X(eor_x, 0xca000000, "", "eor x<d>, x<n>, x<m>") \
  X(lsl_x, 0x8b0003e0, "", "add x<d>, xzr, x<m>, lsl #<u10:6>") \
  X(lsr_x, 0xd340fc00, "", "lsr x<d>, x<n>, #<u16:6>") \
  X(asr_x, 0x9340fc00, "", "asr x<d>, x<n>, #<u16:6>") \
  X(mul_x, 0x9b007c00, "", "mul x<d>, x<n>, x<m>") \
  X(msub, 0x9b008000, "", "msub x<d>, x<n>, x<m>, x<a>") \
  X(umulh, 0x9bc07c00, "", "umulh x<d>, x<n>, x<m>") \
  X(udiv, 0x9ac00800, "", "udiv x<d>, x<n>, x<m>") \
  X(sxtw, 0x93407c00, "", "sxtw x<d>, w<n>") \
  X(cmp_x, 0xeb00001f, "", "cmp x<n>, x<m>") \
  X(cmp_w, 0x6b00001f, "", "cmp w<n>, w<m>") \
  X(cmp_byte, 0x6b20001f, "", "cmp w<n>, w<m>, uxtb") \
  X(cmp_small, 0xf100001f, "", "cmp x<n>, #<u10:12>") \
  X(csel, 0x9a800000, "", "csel x<d>, x<n>, x<m>, <c12:4>") \
  X(set_unless, 0x9a9f07e0, "", "csinc x<d>, xzr, xzr, <c12:4>") \
  X(mov_x, 0xaa0003e0, "", "mov x<d>, x<m>") \
  X(movz, 0xd2800000, "", "movz x<d>, #<u5:16>, lsl #16*<u21:2>") \
  X(movn, 0x92800000, "", "movn x<d>, #<u5:16>, lsl #16*<u21:2>") \
  X(movk, 0xf2800000, "", "movk x<d>, #<u5:16>, lsl #16*<u21:2>") \
  X(adr_here, 0x10000000, "", "adr x<d>, .") \
  X(b, 0x14000000, "", "b .+<j0:26>") \
  X(b_if, 0x54000000, "", "b.<c0:4> .+<j5:19>") \
  X(cbnz_w, 0x35000000, "", "cbnz w<d>, .+<j5:19>") \
  X(tbz, 0x36000000, "", "tbz x<d>, #<u19:5,31:1>, .+<j5:14>") \
  X(ret, 0xd65f03c0, "", "ret") \
  X(nop, 0xd503201f, "", "nop") \
  \
  X(ldr_x, 0xf9400000, "", "ldr x<d>, [x<n>, #<U10:12>]") \
  X(str_x, 0xf9000000, "", "str x<d>, [x<n>, #<U10:12>]") \
  X(ldaxr, 0x885ffc00, "", "ldaxr w<d>, [x<n>]") \
  X(ldaxrb, 0x085ffc00, "", "ldaxrb w<d>, [x<n>]") \
  X(stlxr, 0x8800fc00, "", "stlxr w<m>, w<d>, [x<n>]") \
  X(stlxrb, 0x0800fc00, "", "stlxrb w<m>, w<d>, [x<n>]") \
  X(prfm_l1, 0xf9800000, "", "prfm pldl1keep, [x<n>, #<U10:12>]") \
  X(prfm_l2, 0xf9800002, "", "prfm pldl2keep, [x<n>, #<U10:12>]") \
  X(ldr, 0x3d400000, "bhsdq", "ldr <V30:2,23:1><d>, [x<n>, #<U10:12>]") \
  X(ldur, 0x3c400000, "bhsdq", "ldur <V30:2,23:1><d>, [x<n>, #<B12:9>]") \
  X(ldr_post, 0x3c400400, "bhsdq", "ldr <V30:2,23:1><d>, [x<n>], #<B12:9>") \
  X(ldp, 0x2d400000, "sdq", "ldp <V30:2><d>, <V30:2><a>, [x<n>, #<S15:7>]") \
  X(ldp_post, 0x2cc00000, "sdq", "ldp <V30:2><d>, <V30:2><a>, [x<n>], #<S15:7>") \
  X(str, 0x3d000000, "bhsdq", "str <V30:2,23:1><d>, [x<n>, #<U10:12>]") \
  X(stur, 0x3c000000, "bhsdq", "stur <V30:2,23:1><d>, [x<n>, #<B12:9>]") \
  X(str_post, 0x3c000400, "bhsdq", "str <V30:2,23:1><d>, [x<n>], #<B12:9>") \
  X(stp, 0x2d000000, "sdq", "stp <V30:2><d>, <V30:2><a>, [x<n>, #<S15:7>]") \
  X(stp_post, 0x2c800000, "sdq", "stp <V30:2><d>, <V30:2><a>, [x<n>], #<S15:7>") \
  X(ld1_b, 0x0d400000, "", "ld1 {v<D>.b}[<e10:3,30:1>], [x<n>]") \
  X(ld1_h, 0x0d404000, "", "ld1 {v<D>.h}[<e11:2,30:1>], [x<n>]") \
  X(ld1_s, 0x0d408000, "", "ld1 {v<D>.s}[<e12:1,30:1>], [x<n>]") \
  X(ld1_d, 0x0d408400, "", "ld1 {v<D>.d}[<e30:1>], [x<n>]") \
  X(st1_b, 0x0d000000, "", "st1 {v<d>.b}[<e10:3,30:1>], [x<n>]") \
  X(st1_h, 0x0d004000, "", "st1 {v<d>.h}[<e11:2,30:1>], [x<n>]") \
  X(st1_s, 0x0d008000, "", "st1 {v<d>.s}[<e12:1,30:1>], [x<n>]") \
  X(st1_d, 0x0d008400, "", "st1 {v<d>.d}[<e30:1>], [x<n>]") \
  X(z_ldr, 0x85804000, "", "ldr z<d>, [x<n>, #<S10:3,16:6>, mul vl]") \
  X(z_str, 0xe5804000, "", "str z<d>, [x<n>, #<S10:3,16:6>, mul vl]") \
  X(p_ldr, 0x85800000, "", "ldr p<d>, [x<n>, #<S10:3,16:6>, mul vl]") \
  X(p_str, 0xe5800000, "", "str p<d>, [x<n>, #<S10:3,16:6>, mul vl]") \
  X(z_ld1b, 0xa440a000, "", "ld1b {z<d>.s}, p<g>/z, [x<n>, #<S16:4>, mul vl]") \
  X(z_ld1sb, 0xa5a0a000, "", "ld1sb {z<d>.s}, p<g>/z, [x<n>, #<S16:4>, mul vl]") \
  X(z_ld1h, 0xa4c0a000, "", "ld1h {z<d>.s}, p<g>/z, [x<n>, #<S16:4>, mul vl]") \
  X(z_ld1w, 0xa540a000, "", "ld1w {z<d>.s}, p<g>/z, [x<n>, #<S16:4>, mul vl]") \
  X(z_ld1d, 0xa5e0a000, "", "ld1d {z<d>.d}, p<g>/z, [x<n>, #<S16:4>, mul vl]") \
  X(z_st1b, 0xe440e000, "", "st1b {z<d>.s}, p<g>, [x<n>, #<S16:4>, mul vl]") \
  X(z_st1h, 0xe4c0e000, "", "st1h {z<d>.s}, p<g>, [x<n>, #<S16:4>, mul vl]") \
  X(z_st1w, 0xe540e000, "", "st1w {z<d>.s}, p<g>, [x<n>, #<S16:4>, mul vl]") \
  X(z_st1d, 0xe5e0e000, "", "st1d {z<d>.d}, p<g>, [x<n>, #<S16:4>, mul vl]") \
  X(z_ld1rb, 0x8440c000, "", "ld1rb {z<d>.s}, p<g>/z, [x<n>, #<U16:6>]") \
  X(z_ld1rsb, 0x85c0a000, "", "ld1rsb {z<d>.s}, p<g>/z, [x<n>, #<U16:6>]") \
  X(z_ld1rh, 0x84c0c000, "", "ld1rh {z<d>.s}, p<g>/z, [x<n>, #<U16:6>]") \
  X(z_ld1rw, 0x8540c000, "", "ld1rw {z<d>.s}, p<g>/z, [x<n>, #<U16:6>]") \
  X(z_ld1rd, 0x85c0e000, "", "ld1rd {z<d>.d}, p<g>/z, [x<n>, #<U16:6>]") \
  X(z_ld1rqw, 0xa5002000, "", "ld1rqw {z<d>.s}, p<g>/z, [x<n>, #<S16:4>]") \
  \
  X(fadd, 0x4e20d400, "sd", "fadd v<d>.<T>, v<n>.<T>, v<m>.<T>") \
  X(z_fadd, 0x65800000, "sd", "fadd z<d>.<T>, z<n>.<T>, z<m>.<T>") \
  X(fsub, 0x4ea0d400, "sd", "fsub v<d>.<T>, v<n>.<T>, v<m>.<T>") \
  X(z_fsub, 0x65800400, "sd", "fsub z<d>.<T>, z<n>.<T>, z<m>.<T>") \
  X(fmul, 0x6e20dc00, "sd", "fmul v<d>.<T>, v<n>.<T>, v<m>.<T>") \
  X(z_fmul, 0x65800800, "sd", "fmul z<d>.<T>, z<n>.<T>, z<m>.<T>") \
  X(fdiv, 0x6e20fc00, "sd", "fdiv v<d>.<T>, v<n>.<T>, v<m>.<T>") \
  X(z_fdiv, 0x658d8000, "sd", "fdiv z<D>.<T>, p<g>/m, z<D>.<T>, z<n>.<T>") \
  X(fmin, 0x4ea0f400, "sd", "fmin v<d>.<T>, v<n>.<T>, v<m>.<T>") \
  X(z_fmin, 0x65878000, "sd", "fmin z<D>.<T>, p<g>/m, z<D>.<T>, z<n>.<T>") \
  X(fmax, 0x4e20f400, "sd", "fmax v<d>.<T>, v<n>.<T>, v<m>.<T>") \
  X(z_fmax, 0x65868000, "sd", "fmax z<D>.<T>, p<g>/m, z<D>.<T>, z<n>.<T>") \
  X(fmla, 0x4e20cc00, "sd", "fmla v<D>.<T>, v<n>.<T>, v<m>.<T>") \
  X(z_fmla, 0x65a00000, "sd", "fmla z<D>.<T>, p<g>/m, z<n>.<T>, z<m>.<T>") \
  X(z_fmad, 0x65a08000, "sd", "fmad z<D>.<T>, p<g>/m, z<n>.<T>, z<m>.<T>") \
  X(fmla_h, 0x4e400c00, "", "fmla v<D>.8h, v<n>.8h, v<m>.8h") \
  X(z_fmla_h, 0x65600000, "", "fmla z<D>.h, p<g>/m, z<n>.h, z<m>.h") \
  X(fsqrt, 0x6ea1f800, "sd", "fsqrt v<d>.<T>, v<n>.<T>") \
  X(z_fsqrt, 0x658da000, "sd", "fsqrt z<d>.<T>, p<g>/m, z<n>.<T>") \
  X(frintn, 0x4e218800, "sd", "frintn v<d>.<T>, v<n>.<T>") \
  X(z_frintn, 0x6580a000, "sd", "frintn z<d>.<T>, p<g>/m, z<n>.<T>") \
  X(add, 0x4ea08400, "sd", "add v<d>.<T>, v<n>.<T>, v<m>.<T>") \
  X(z_add, 0x04a00000, "sd", "add z<d>.<T>, z<n>.<T>, z<m>.<T>") \
  X(sub, 0x6ea08400, "sd", "sub v<d>.<T>, v<n>.<T>, v<m>.<T>") \
  X(z_sub, 0x04a00400, "sd", "sub z<d>.<T>, z<n>.<T>, z<m>.<T>") \
  X(mul, 0x4ea09c00, "s", "mul v<d>.<T>, v<n>.<T>, v<m>.<T>") \
  X(z_mul, 0x04900000, "sd", "mul z<D>.<T>, p<g>/m, z<D>.<T>, z<n>.<T>") \
  X(mla, 0x4ea09400, "s", "mla v<D>.<T>, v<n>.<T>, v<m>.<T>") \
  X(z_mla, 0x04804000, "s", "mla z<D>.<T>, p<g>/m, z<n>.<T>, z<m>.<T>") \
  X(smin, 0x4ea06c00, "s", "smin v<d>.<T>, v<n>.<T>, v<m>.<T>") \
  X(z_smin, 0x048a0000, "s", "smin z<D>.<T>, p<g>/m, z<D>.<T>, z<n>.<T>") \
  X(smax, 0x4ea06400, "s", "smax v<d>.<T>, v<n>.<T>, v<m>.<T>") \
  X(z_smax, 0x04880000, "s", "smax z<D>.<T>, p<g>/m, z<D>.<T>, z<n>.<T>") \
  X(umlal, 0x2ea08000, "", "umlal v<D>.2d, v<n>.2s, v<m>.2s") \
  X(umull, 0x2ea0c000, "", "umull v<d>.2d, v<n>.2s, v<m>.2s") \
  X(umull2, 0x6ea0c000, "", "umull2 v<d>.2d, v<n>.4s, v<m>.4s") \
  X(z_umulh, 0x04930000, "s", "umulh z<D>.<T>, p<g>/m, z<D>.<T>, z<n>.<T>") \
  X(uaddlp, 0x6ea02800, "", "uaddlp v<d>.2d, v<n>.4s") \
  X(fmla_by, 0x4f801000, "", "fmla v<D>.4s, v<n>.4s, v<m>.s[<e21:1,11:1>]") \
  X(fmul_by, 0x4f809000, "", "fmul v<d>.4s, v<n>.4s, v<m>.s[<e21:1,11:1>]") \
  X(mla_by, 0x6f800000, "", "mla v<D>.4s, v<n>.4s, v<m>.s[<e21:1,11:1>]") \
  X(mul_by, 0x4f808000, "", "mul v<d>.4s, v<n>.4s, v<m>.s[<e21:1,11:1>]") \
  \
  X(and_, 0x4e201c00, "", "and v<d>.16b, v<n>.16b, v<m>.16b") \
  X(z_and_, 0x04203000, "", "and z<d>.d, z<n>.d, z<m>.d") \
  X(orr, 0x4ea01c00, "", "orr v<d>.16b, v<n>.16b, v<m>.16b") \
  X(z_orr, 0x04603000, "", "orr z<d>.d, z<n>.d, z<m>.d") \
  X(eor, 0x6e201c00, "", "eor v<d>.16b, v<n>.16b, v<m>.16b") \
  X(z_eor, 0x04a03000, "", "eor z<d>.d, z<n>.d, z<m>.d") \
  X(bic, 0x4e601c00, "", "bic v<d>.16b, v<n>.16b, v<m>.16b") \
  X(mvn, 0x6e205800, "", "mvn v<d>.16b, v<n>.16b") \
  X(bsl, 0x6e601c00, "", "bsl v<D>.16b, v<n>.16b, v<m>.16b") \
  X(bit, 0x6ea01c00, "", "bit v<D>.16b, v<n>.16b, v<m>.16b") \
  X(bif, 0x6ee01c00, "", "bif v<D>.16b, v<n>.16b, v<m>.16b") \
  X(z_sel, 0x05a0c000, "sd", "sel z<d>.<T>, p<g>, z<n>.<T>, z<m>.<T>") \
  X(movi_zero, 0x6f00e400, "", "movi v<d>.2d, #0") \
  X(shl, 0x4f005400, "hsd", "shl v<d>.<t>, v<n>.<t>, #<l16:7>") \
  X(z_shl, 0x04209c00, "hsd", "lsl z<d>.<t>, z<n>.<t>, #<l16:5,22:2>") \
  X(ushr, 0x6f000400, "hsd", "ushr v<d>.<t>, v<n>.<t>, #<r16:7>") \
  X(z_ushr, 0x04209400, "hsd", "lsr z<d>.<t>, z<n>.<t>, #<r16:5,22:2>") \
  X(sshr, 0x4f000400, "hsd", "sshr v<d>.<t>, v<n>.<t>, #<r16:7>") \
  X(z_sshr, 0x04209000, "hsd", "asr z<d>.<t>, z<n>.<t>, #<r16:5,22:2>") \
  \
  X(fcmeq, 0x4e20e400, "sd", "fcmeq v<d>.<T>, v<n>.<T>, v<m>.<T>") \
  X(z_fcmeq, 0x65806000, "sd", "fcmeq p<d>.<T>, p<g>/z, z<n>.<T>, z<m>.<T>") \
  X(z_fcmne, 0x65806010, "sd", "fcmne p<d>.<T>, p<g>/z, z<n>.<T>, z<m>.<T>") \
  X(fcmgt, 0x6ea0e400, "sd", "fcmgt v<d>.<T>, v<n>.<T>, v<m>.<T>") \
  X(z_fcmgt, 0x65804010, "sd", "fcmgt p<d>.<T>, p<g>/z, z<n>.<T>, z<m>.<T>") \
  X(fcmge, 0x6e20e400, "sd", "fcmge v<d>.<T>, v<n>.<T>, v<m>.<T>") \
  X(z_fcmge, 0x65804000, "sd", "fcmge p<d>.<T>, p<g>/z, z<n>.<T>, z<m>.<T>") \
  X(cmeq, 0x6ea08c00, "sd", "cmeq v<d>.<T>, v<n>.<T>, v<m>.<T>") \
  X(z_cmeq, 0x2480a000, "sd", "cmpeq p<d>.<T>, p<g>/z, z<n>.<T>, z<m>.<T>") \
  X(z_cmne, 0x2480a010, "sd", "cmpne p<d>.<T>, p<g>/z, z<n>.<T>, z<m>.<T>") \
  X(cmgt, 0x4ea03400, "sd", "cmgt v<d>.<T>, v<n>.<T>, v<m>.<T>") \
  X(z_cmgt, 0x24808010, "sd", "cmpgt p<d>.<T>, p<g>/z, z<n>.<T>, z<m>.<T>") \
  X(cmge, 0x4ea03c00, "sd", "cmge v<d>.<T>, v<n>.<T>, v<m>.<T>") \
  X(z_cmge, 0x24808000, "sd", "cmpge p<d>.<T>, p<g>/z, z<n>.<T>, z<m>.<T>") \
  X(cmhi, 0x6ee03400, "d", "cmhi v<d>.<T>, v<n>.<T>, v<m>.<T>") \
  X(z_cmhi, 0x24c00010, "d", "cmphi p<d>.<T>, p<g>/z, z<n>.<T>, z<m>.<T>") \
  X(cmhs, 0x6ee03c00, "d", "cmhs v<d>.<T>, v<n>.<T>, v<m>.<T>") \
  X(z_cmhs, 0x24c00000, "d", "cmphs p<d>.<T>, p<g>/z, z<n>.<T>, z<m>.<T>") \
  X(p_true, 0x2518e3e0, "", "ptrue p<d>.b") \
  X(p_first, 0x25a007e0, "", "whilelt p<d>.s, wzr, w<m>") \
  X(p_and, 0x25004000, "", "and p<d>.b, p<g>/z, p<n>.b, p<m>.b") \
  X(p_orr, 0x25804000, "", "orr p<d>.b, p<g>/z, p<n>.b, p<m>.b") \
  X(p_eor, 0x25004200, "", "eor p<d>.b, p<g>/z, p<n>.b, p<m>.b") \
  X(p_zip1, 0x05a04000, "", "zip1 p<d>.s, p<n>.s, p<m>.s") \
  X(p_zip2, 0x05a04400, "", "zip2 p<d>.s, p<n>.s, p<m>.s") \
  X(p_uzp1, 0x05a04800, "", "uzp1 p<d>.s, p<n>.s, p<m>.s") \
  \
  X(scvtf, 0x4e21d800, "", "scvtf v<d>.4s, v<n>.4s") \
  X(z_scvtf, 0x6594a000, "", "scvtf z<d>.s, p<g>/m, z<n>.s") \
  X(fcvtns, 0x4e21a800, "", "fcvtns v<d>.4s, v<n>.4s") \
  X(z_fcvtzs, 0x659ca000, "", "fcvtzs z<d>.s, p<g>/m, z<n>.s") \
  X(fcvtl_h, 0x0e217800, "", "fcvtl v<d>.4s, v<n>.4h") \
  X(fcvtl_s, 0x0e617800, "", "fcvtl v<d>.2d, v<n>.2s") \
  X(fcvtl2_s, 0x4e617800, "", "fcvtl2 v<d>.2d, v<n>.4s") \
  X(fcvtn_s, 0x0e216800, "", "fcvtn v<d>.4h, v<n>.4s") \
  X(fcvtn_d, 0x0e616800, "", "fcvtn v<d>.2s, v<n>.2d") \
  X(bfcvtn, 0x0ea16800, "", "bfcvtn v<d>.4h, v<n>.4s") \
  X(z_fcvt_sh, 0x6589a000, "", "fcvt z<d>.s, p<g>/m, z<n>.h") \
  X(z_fcvt_hs, 0x6588a000, "", "fcvt z<d>.h, p<g>/m, z<n>.s") \
  X(z_fcvt_ds, 0x65cba000, "", "fcvt z<d>.d, p<g>/m, z<n>.s") \
  X(z_fcvt_sd, 0x65caa000, "", "fcvt z<d>.s, p<g>/m, z<n>.d") \
  X(z_bfcvt, 0x658aa000, "", "bfcvt z<d>.h, p<g>/m, z<n>.s") \
  X(z_bfcvtnt, 0x648aa000, "", "bfcvtnt z<D>.h, p<g>/m, z<n>.s") \
  X(sxtl_b, 0x0f08a400, "", "sxtl v<d>.8h, v<n>.8b") \
  X(sxtl_h, 0x0f10a400, "", "sxtl v<d>.4s, v<n>.4h") \
  X(uxtl_b, 0x2f08a400, "", "uxtl v<d>.8h, v<n>.8b") \
  X(uxtl_h, 0x2f10a400, "", "uxtl v<d>.4s, v<n>.4h") \
  X(shll_h, 0x2e613800, "", "shll v<d>.4s, v<n>.4h, #16") \
  X(xtn_s, 0x0e612800, "", "xtn v<d>.4h, v<n>.4s") \
  X(xtn_d, 0x0ea12800, "", "xtn v<d>.2s, v<n>.2d") \
  X(sqxtn_s, 0x0e614800, "", "sqxtn v<d>.4h, v<n>.4s") \
  X(sqxtn_h, 0x0e214800, "", "sqxtn v<d>.8b, v<n>.8h") \
  X(sqxtun_s, 0x2e612800, "", "sqxtun v<d>.4h, v<n>.4s") \
  X(sqxtun_h, 0x2e212800, "", "sqxtun v<d>.8b, v<n>.8h") \
  \
  X(dup_w, 0x4e040c00, "", "dup v<d>.4s, w<n>") \
  X(z_dup_w, 0x05a03800, "", "dup z<d>.s, w<n>") \
  X(smov, 0x4e042c00, "", "smov x<d>, v<n>.s[0]") \
  X(fmov_x, 0x9e660000, "", "fmov x<d>, d<n>") \
  X(dup_s, 0x4e040400, "", "dup v<d>.4s, v<n>.s[<e19:2>]") \
  X(z_dup_s, 0x05242000, "", "dup z<d>.s, z<n>.s[<e19:2,22:2>]") \
  X(dup_d, 0x4e080400, "", "dup v<d>.2d, v<n>.d[<e20:1>]") \
  X(z_dup_d, 0x05282000, "", "dup z<d>.d, z<n>.d[<e20:1,22:2>]") \
  X(ins, 0x6e040400, "", "ins v<D>.s[<e19:2>], v<n>.s[<e13:2>]") \
  X(zip1, 0x4e003800, "bhsd", "zip1 v<d>.<T>, v<n>.<T>, v<m>.<T>") \
  X(z_zip1, 0x05206000, "bhsd", "zip1 z<d>.<T>, z<n>.<T>, z<m>.<T>") \
  X(zip2, 0x4e007800, "bhsd", "zip2 v<d>.<T>, v<n>.<T>, v<m>.<T>") \
  X(z_zip2, 0x05206400, "bhsd", "zip2 z<d>.<T>, z<n>.<T>, z<m>.<T>") \
  X(uzp1, 0x4e001800, "bhsd", "uzp1 v<d>.<T>, v<n>.<T>, v<m>.<T>") \
  X(z_uzp1, 0x05206800, "bhsd", "uzp1 z<d>.<T>, z<n>.<T>, z<m>.<T>") \
  X(uzp2, 0x4e005800, "bhsd", "uzp2 v<d>.<T>, v<n>.<T>, v<m>.<T>") \
  X(z_uzp2, 0x05206c00, "bhsd", "uzp2 z<d>.<T>, z<n>.<T>, z<m>.<T>") \
  X(trn1, 0x4e002800, "bhsd", "trn1 v<d>.<T>, v<n>.<T>, v<m>.<T>") \
  X(z_trn1, 0x05207000, "bhsd", "trn1 z<d>.<T>, z<n>.<T>, z<m>.<T>") \
  X(trn2, 0x4e006800, "bhsd", "trn2 v<d>.<T>, v<n>.<T>, v<m>.<T>") \
  X(z_trn2, 0x05207400, "bhsd", "trn2 z<d>.<T>, z<n>.<T>, z<m>.<T>") \
  X(ext, 0x6e000000, "", "ext v<d>.16b, v<n>.16b, v<m>.16b, #<u11:4>") \
  X(z_ext, 0x05200000, "", "ext z<D>.b, z<D>.b, z<n>.b, #<u10:3,16:5>") \
  X(rev64, 0x4ea00800, "", "rev64 v<d>.4s, v<n>.4s") \
  X(z_rev64, 0x05e68000, "", "revw z<d>.d, p<g>/m, z<n>.d") \
  X(tbl, 0x4e000000, "", "tbl v<d>.16b, {v<n>.16b}, v<m>.16b") \
  X(z_tbl, 0x05603000, "hs", "tbl z<d>.<T>, {z<n>.<T>}, z<m>.<T>") \
  \
  X(sdot, 0x4e809400, "", "sdot v<D>.4s, v<n>.16b, v<m>.16b") \
  X(z_sdot, 0x44800000, "", "sdot z<D>.s, z<n>.b, z<m>.b") \
  X(udot, 0x6e809400, "", "udot v<D>.4s, v<n>.16b, v<m>.16b") \
  X(z_udot, 0x44800400, "", "udot z<D>.s, z<n>.b, z<m>.b") \
  X(usdot, 0x4e809c00, "", "usdot v<D>.4s, v<n>.16b, v<m>.16b") \
  X(z_usdot, 0x44807800, "", "usdot z<D>.s, z<n>.b, z<m>.b") \
  X(bfdot, 0x6e40fc00, "", "bfdot v<D>.4s, v<n>.8h, v<m>.8h") \
  X(z_bfdot, 0x64608000, "", "bfdot z<D>.s, z<n>.h, z<m>.h") \
  X(sdot_by, 0x4f80e000, "", "sdot v<D>.4s, v<n>.16b, v<m>.4b[<e21:1,11:1>]") \
  X(udot_by, 0x6f80e000, "", "udot v<D>.4s, v<n>.16b, v<m>.4b[<e21:1,11:1>]") \
  X(usdot_by, 0x4f80f000, "", "usdot v<D>.4s, v<n>.16b, v<m>.4b[<e21:1,11:1>]") \
  X(sudot_by, 0x4f00f000, "", "sudot v<D>.4s, v<n>.16b, v<m>.4b[<e21:1,11:1>]") \
  X(bfdot_by, 0x4f40f000, "", "bfdot v<D>.4s, v<n>.8h, v<m>.2h[<e21:1,11:1>]") \
  X(smmla, 0x4e80a400, "", "smmla v<D>.4s, v<n>.16b, v<m>.16b") \
  X(z_smmla, 0x45009800, "", "smmla z<D>.s, z<n>.b, z<m>.b") \
  X(ummla, 0x6e80a400, "", "ummla v<D>.4s, v<n>.16b, v<m>.16b") \
  X(z_ummla, 0x45c09800, "", "ummla z<D>.s, z<n>.b, z<m>.b") \
  X(usmmla, 0x4e80ac00, "", "usmmla v<D>.4s, v<n>.16b, v<m>.16b") \
  X(z_usmmla, 0x45809800, "", "usmmla z<D>.s, z<n>.b, z<m>.b") \
  X(bfmmla, 0x6e40ec00, "", "bfmmla v<D>.4s, v<n>.8h, v<m>.8h") \
  X(z_bfmmla, 0x6460e400, "", "bfmmla z<D>.s, z<n>.h, z<m>.h")
// clang-format on

namespace kiln::codegen::a64 {

enum class Opcode : uint8_t {
#define KILN_ENUMERATOR(name, ...) name,
  KILN_A64_OPCODES(KILN_ENUMERATOR)
#undef KILN_ENUMERATOR
  // These take several instructions. Each is a function of the encoder.
  compare_exchange,
  exit,
};

}  // namespace kiln::codegen::a64
