// x^y as 2^(y log2 x). The exponent needs more bits than a float has, so the leading terms of both polynomials are
// summed in fixed point, which no compiler may regroup, and the product is of heads and tails.

// One step of Horner's rule, to within two units. The sum and the coefficient have 31 fraction bits, and t has 32.
fn i32_horner(sum: i32, t: i32, coefficient: i32) -> i32 {
    let first = ((sum >> 16u) * (t & 0xffff) + 0x8000) >> 16u;
    let second = ((sum & 0xffff) * (t >> 16u) + 0x8000) >> 16u;
    return (sum >> 16u) * (t >> 16u) + first + second + coefficient;
}

// log2 |x| as a head of 12 bits and a tail, for finite x other than 0.
fn f32_log2_parts(x: f32) -> vec2f {
    let parts = f32_split_at_one(x);
    let f = parts.x;
    var p = fma(fma(fma(fma(0.1060153, f, -0.1781608), f, 0.15044075), f, -0.13598426), f, 0.15658322);
    p = fma(fma(fma(p, f, -0.18079975), f, 0.20637086), f, -0.24043934);
    let t = i32(f * 0x1p32f);
    var sum = i32_horner(i32_horner(i32(p * 0x1p31f), t, 619614726), t, -774541105);
    sum = i32_horner(i32_horner(sum, t, 1032721537), t, -1549082005);
    let ratio = u32(i32_horner(sum, t, 0)) + 3098164009u;
    let ratio_head = f32(ratio & 0xfff00000u) * 0x1p-31f;
    let exact = ratio_head * f32_head(f);
    let rest = fma(f32(ratio & 0xfffffu) * 0x1p-31f, f, ratio_head * f32_fence(f - f32_head(f)));
    let head = f32_head(parts.y + exact);
    return vec2f(head, f32_fence(f32_fence(parts.y - head) + exact) + f32_fence(rest));
}

// 2^(head + tail), where the tail is below a half unless the result is out of range.
fn f32_exp2_parts(head: f32, tail: f32) -> f32 {
    let whole = round(clamp(head + tail, -300.0, 300.0));
    let fraction = i32(f32_fence(head - whole) * 0x1p31f) + i32(tail * 0x1p31f);
    let t = fraction << 1u;
    let f = f32(t) * 0x1p-32f;
    let p = fma(fma(fma(1.5221709e-5, f, 0.00015465886), f, 0.0013333794), f, 0.009618041);
    let sum = i32_horner(i32_horner(i32_horner(i32(p * 0x1p31f), t, 119194160), t, 515882503), t, 1488522236);
    return f32_scale(f32(u32(i32_horner(sum, t, 0)) + 0x80000000u), i32(whole) + (fraction >> 31u) - (t >> 31u) - 31);
}

fn f32_pow(x: f32, y: f32) -> f32 {
    let base = f32_abs_bits(x);
    let shrinks = (base < F32_ONE) != (i32(f32_bits(y)) < 0);
    let logarithm = f32_log2_parts(x);
    // Beyond 2^40, any base but 1 gives a result that is out of range.
    let power = f32_flip_sign(f32_from_bits(min(f32_abs_bits(y), 0x53800000u)), y);
    let tail = fma(logarithm.y, power, logarithm.x * f32_fence(power - f32_head(power)));
    var result = f32_exp2_parts(logarithm.x * f32_head(power), f32_fence(tail));
    result = f32_unless(result, (base == 0u) | (base == F32_INFINITY), select(F32_INFINITY, 0u, shrinks));
    let whole = floor(y) == y;
    let odd = whole & (f32_abs_bits(y) < f32_bits(0x1p24f)) & ((i32(y) & 1) == 1);
    result = select(result, f32_flip_sign(result, x), odd);
    let complex = !whole & (f32_rank(x) < 0) & f32_is_finite(x);
    result = f32_unless(result, complex | f32_either_nan(x, y), F32_NAN);
    return f32_unless(result, (f32_bits(x) == F32_ONE) | (f32_abs_bits(y) == 0u), F32_ONE);
}
