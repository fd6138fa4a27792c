// x^y as 2^(y log2 x). The exponent needs more bits than a float has, so the leading terms of both polynomials are
// summed in fixed point, which no compiler may regroup.

// One step of Horner's rule. The sum and the coefficient have 31 fraction bits, and t has 32.
fn i32_horner(sum: i32, t: i32, coefficient: i32) -> i32 {
    let product = u32_mul_wide(u32(sum), u32(t));
    return i32(product.y + (product.x >> 31u)) - ((sum >> 31u) & t) - ((t >> 31u) & sum) + coefficient;
}

// log2 |x| with 55 fraction bits, for finite x other than 0.
fn i64_log2(x: f32) -> vec2u {
    let parts = f32_split_at_one(x);
    let f = parts.x;
    var p = fma(fma(fma(fma(0.1060153, f, -0.1781608), f, 0.15044075), f, -0.13598426), f, 0.15658322);
    p = fma(fma(fma(p, f, -0.18079975), f, 0.20637086), f, -0.24043934);
    let t = i32(f * 0x1p32f);
    var sum = i32_horner(i32_horner(i32(p * 0x1p31f), t, 619614726), t, -774541105);
    sum = i32_horner(i32_horner(sum, t, 1032721537), t, -1549082005);
    let ratio = u32(i32_horner(sum, t, 0)) + 3098164009u;
    let fraction = i64_negate_if(u32_mul_wide(ratio, u32(abs(t)) >> 8u), t < 0);
    return vec2u(fraction.x, fraction.y + (u32(i32(parts.y)) << 23u));
}

// 2^z, where z has 32 fraction bits.
fn f32_exp2_fixed(z: vec2u) -> f32 {
    let t = i32(z.x);
    let f = f32(t) * 0x1p-32f;
    let p = fma(fma(fma(1.5221709e-5, f, 0.00015465886), f, 0.0013333794), f, 0.009618041);
    let sum = i32_horner(i32_horner(i32_horner(i32(p * 0x1p31f), t, 119194160), t, 515882503), t, 1488522236);
    return f32_scale(f32(u32(i32_horner(sum, t, 0)) + 0x80000000u), i32(z.y + (z.x >> 31u)) - 31);
}

fn f32_pow(x: f32, y: f32) -> f32 {
    let base = f32_abs_bits(x);
    let shrinks = (base < F32_ONE) != (bitcast<i32>(y) < 0);
    let logarithm = i64_abs(i64_log2(x));
    let zeros = u64_leading_zeros(logarithm | vec2u(1u, 0u));
    let product = u32_mul_wide(u64_shift_up(logarithm, zeros).y, f32_significand(y));
    // At a shift of 14 the result is already out of range.
    let shift = clamp(i32(zeros) + 141 - i32(f32_abs_bits(y) >> 23u), 14, 63);
    var result = f32_exp2_fixed(i64_negate_if(u64_shift_down(product, u32(shift)), shrinks));
    result = f32_unless(result, (base == 0u) | (base == F32_INFINITY), select(F32_INFINITY, 0u, shrinks));
    let whole = floor(y) == y;
    let odd = whole & (f32_abs_bits(y) < f32_bits(0x1p24f)) & ((i32(y) & 1) == 1);
    result = select(result, f32_flip_sign(result, x), odd);
    let complex = !whole & (f32_rank(x) < 0) & f32_is_finite(x);
    result = f32_unless(result, complex | f32_either_nan(x, y), F32_NAN);
    return f32_unless(result, (bitcast<u32>(x) == F32_ONE) | (f32_abs_bits(y) == 0u), F32_ONE);
}
