// Arithmetic with IEEE 754's gradual underflow, for drivers that read and write subnormals as zero.
//
// Operands are moved into the normal range as integers, and results are moved back the same way.

// Whether x is neither zero, infinite nor NaN.
fn f32_is_ordinary(x: f32) -> bool {
    return f32_abs_bits(x) - 1u < F32_INFINITY - 1u;
}

// The exponent of an ordinary x, from -149 to 127.
fn f32_exponent(x: f32) -> i32 {
    return (f32_normalised(x) >> 23u) - 127;
}

// x / 2^f32_exponent(x), or x itself unless it is ordinary.
fn f32_mantissa(x: f32) -> f32 {
    let bits = (u32(f32_normalised(x)) & F32_FRACTION) | F32_ONE | (f32_bits(x) & F32_SIGN);
    return f32_unless(x, f32_is_ordinary(x), bits);
}

// x * 2^n, for any x.
fn f32_gradual_scale(x: f32, n: i32) -> f32 {
    let mantissa = f32_from_bits(f32_abs_bits(f32_mantissa(x)));
    let exponent = f32_exponent(x) + n;
    let subnormal = u32(round(f32_scale(mantissa, min(exponent + 149, 23))));
    let size = select(f32_bits(f32_scale(mantissa, exponent)), subnormal, exponent < -126);
    return f32_unless(x, f32_is_ordinary(x), size | (f32_bits(x) & F32_SIGN));
}

// Whether x is so small that a subnormal may matter beside it.
fn f32_is_tiny(x: f32) -> bool {
    return f32_abs_bits(x) < f32_bits(0x1p-64f);
}

// x * 2^64 for a tiny x, in fewer steps than f32_gradual_scale.
fn f32_raised(x: f32) -> f32 {
    let size = select(u32(f32_normalised(x) + (64 << 23u)), 0u, f32_abs_bits(x) == 0u);
    return f32_flip_sign(f32_from_bits(size), x);
}

fn f32_gradual_neg(x: f32) -> f32 {
    return f32_from_bits(f32_bits(x) ^ F32_SIGN);
}

fn f32_gradual_abs(x: f32) -> f32 {
    return f32_from_bits(f32_abs_bits(x));
}

fn f32_gradual_add(a: f32, b: f32) -> f32 {
    let small = f32_gradual_scale(f32_raised(a) + f32_raised(b), -64);
    return f32_unless(a + b, f32_is_tiny(a) & f32_is_tiny(b), f32_bits(small));
}

fn f32_gradual_sub(a: f32, b: f32) -> f32 {
    return f32_gradual_add(a, f32_gradual_neg(b));
}

fn f32_gradual_mul(a: f32, b: f32) -> f32 {
    return f32_gradual_scale(f32_mantissa(a) * f32_mantissa(b), f32_exponent(a) + f32_exponent(b));
}

fn f32_gradual_div(a: f32, b: f32) -> f32 {
    return f32_gradual_scale(f32_div(f32_mantissa(a), f32_mantissa(b)), f32_exponent(a) - f32_exponent(b));
}

fn f32_gradual_sqrt(x: f32) -> f32 {
    let root = f32_sqrt(f32_unless(x, f32_is_tiny(x), f32_bits(f32_raised(x))));
    return f32_unless(root, f32_is_tiny(x) & f32_is_ordinary(root), f32_bits(root) - (32u << 23u));
}

fn f32_gradual_max(a: f32, b: f32) -> f32 {
    return f32_unless(a, f32_lesser(a, b) | f32_is_nan(b), f32_bits(b));
}

fn f32_gradual_min(a: f32, b: f32) -> f32 {
    return f32_unless(a, f32_lesser(b, a) | f32_is_nan(b), f32_bits(b));
}
