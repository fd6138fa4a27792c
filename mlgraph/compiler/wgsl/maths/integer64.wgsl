// 64-bit integers as vec2u, low word first. A u64 function with no i64 twin serves both.

fn u32_mul_wide(a: u32, b: u32) -> vec2u {
    let a_low = a & 0xffffu;
    let b_low = b & 0xffffu;
    let first = (a >> 16u) * b_low + ((a_low * b_low) >> 16u);
    let second = (b >> 16u) * a_low + (first & 0xffffu);
    return vec2u(a * b, (a >> 16u) * (b >> 16u) + (first >> 16u) + (second >> 16u));
}

fn u64_add(a: vec2u, b: vec2u) -> vec2u {
    let low = a.x + b.x;
    return vec2u(low, a.y + b.y + u32(low < a.x));
}

fn u64_sub(a: vec2u, b: vec2u) -> vec2u {
    return vec2u(a.x - b.x, a.y - b.y - u32(a.x < b.x));
}

fn u64_mul(a: vec2u, b: vec2u) -> vec2u {
    return u32_mul_wide(a.x, b.x) + vec2u(0u, a.x * b.y + a.y * b.x);
}

fn u64_neg(x: vec2u) -> vec2u {
    return u64_sub(vec2u(), x);
}

fn i64_is_negative(x: vec2u) -> bool {
    return i32(x.y) < 0;
}

fn i64_negate_if(x: vec2u, condition: bool) -> vec2u {
    return select(x, u64_neg(x), condition);
}

fn i64_abs(x: vec2u) -> vec2u {
    return i64_negate_if(x, i64_is_negative(x));
}

fn u64_sign(x: vec2u) -> vec2u {
    return vec2u(min(x.x | x.y, 1u), 0u);
}

fn i64_sign(x: vec2u) -> vec2u {
    return i64_negate_if(u64_sign(x), i64_is_negative(x));
}

fn i64_relu(x: vec2u) -> vec2u {
    return select(x, vec2u(), i64_is_negative(x));
}

fn u64_equal(a: vec2u, b: vec2u) -> bool {
    return all(a == b);
}

fn u64_not_equal(a: vec2u, b: vec2u) -> bool {
    return any(a != b);
}

fn u64_lesser(a: vec2u, b: vec2u) -> bool {
    return select(a.y < b.y, a.x < b.x, a.y == b.y);
}

fn i64_lesser(a: vec2u, b: vec2u) -> bool {
    return select(i32(a.y) < i32(b.y), a.x < b.x, a.y == b.y);
}

fn u64_lesser_or_equal(a: vec2u, b: vec2u) -> bool {
    return !u64_lesser(b, a);
}

fn i64_lesser_or_equal(a: vec2u, b: vec2u) -> bool {
    return !i64_lesser(b, a);
}

fn u64_max(a: vec2u, b: vec2u) -> vec2u {
    return select(a, b, u64_lesser(a, b));
}

fn i64_max(a: vec2u, b: vec2u) -> vec2u {
    return select(a, b, i64_lesser(a, b));
}

fn u64_min(a: vec2u, b: vec2u) -> vec2u {
    return select(b, a, u64_lesser(a, b));
}

fn i64_min(a: vec2u, b: vec2u) -> vec2u {
    return select(b, a, i64_lesser(a, b));
}

fn u64_leading_zeros(x: vec2u) -> u32 {
    return select(countLeadingZeros(x.y), 32u + countLeadingZeros(x.x), x.y == 0u);
}

// This and the next shift by n modulo 64. Bits cross between words in two steps, as one shift cannot be by 32.
fn u64_shift_up(x: vec2u, n: u32) -> vec2u {
    let moved = x << vec2u(n & 31u);
    return select(vec2u(moved.x, moved.y | ((x.x >> 1u) >> (~n & 31u))), vec2u(0u, moved.x), (n & 32u) != 0u);
}

fn u64_shift_down(x: vec2u, n: u32) -> vec2u {
    let moved = x >> vec2u(n & 31u);
    return select(vec2u(moved.x | ((x.y << 1u) << (~n & 31u)), moved.y), vec2u(moved.y, 0u), (n & 32u) != 0u);
}

fn u64_shift_left(a: vec2u, b: vec2u) -> vec2u {
    return select(vec2u(), u64_shift_up(a, b.x), u64_lesser(b, vec2u(64u, 0u)));
}

fn u64_shift_right(a: vec2u, b: vec2u) -> vec2u {
    return select(vec2u(), u64_shift_down(a, b.x), u64_lesser(b, vec2u(64u, 0u)));
}

fn i64_shift_right(a: vec2u, b: vec2u) -> vec2u {
    let fill = vec2u(u32(i32(a.y) >> 31u));
    return u64_shift_right(a ^ fill, b) ^ fill;
}

fn u64_roughly(x: vec2u) -> f32 {
    return f32(x.y) * 0x1p32f + f32(x.x);
}

// Adds to a quotient an underestimate of what it lacks, which leaves at most 2^-18 of that, plus one.
fn u64_div_step(quotient: vec2u, a: vec2u, b: vec2u) -> vec2u {
    let lacking = u64_roughly(u64_sub(a, u64_mul(quotient, b))) * ((1.0 - 0x1p-19f) / u64_roughly(b));
    return u64_add(quotient, u64_truncate(lacking));
}

fn u64_div(a: vec2u, b: vec2u) -> vec2u {
    if ((a.y | b.y) == 0u) | ((b.x | b.y) == 0u) {
        return vec2u(u32_div(a.x, b.x), 0u);
    }
    let quotient = u64_div_step(u64_div_step(u64_div_step(u64_div_step(vec2u(), a, b), a, b), a, b), a, b);
    return u64_add(quotient, vec2u(u32(u64_lesser_or_equal(b, u64_sub(a, u64_mul(quotient, b)))), 0u));
}

fn u64_rem(a: vec2u, b: vec2u) -> vec2u {
    return select(u64_sub(a, u64_mul(u64_div(a, b), b)), vec2u(), (b.x | b.y) == 0u);
}

fn i64_div(a: vec2u, b: vec2u) -> vec2u {
    return i64_negate_if(u64_div(i64_abs(a), i64_abs(b)), i64_is_negative(a ^ b));
}

fn i64_rem(a: vec2u, b: vec2u) -> vec2u {
    return i64_negate_if(u64_rem(i64_abs(a), i64_abs(b)), i64_is_negative(a));
}

fn u64_pow(a: vec2u, b: vec2u) -> vec2u {
    var result = vec2u(1u, 0u);
    var square = a;
    for (var bits = b; (bits.x | bits.y) != 0u; bits = u64_shift_down(bits, 1u)) {
        result = select(result, u64_mul(result, square), (bits.x & 1u) != 0u);
        square = u64_mul(square, square);
    }
    return result;
}

fn i64_pow(a: vec2u, b: vec2u) -> vec2u {
    let power = u64_pow(a, select(b, vec2u(b.x & 1u, 0u), i64_is_negative(b)));
    return select(power, vec2u(), i64_is_negative(b) & u64_not_equal(i64_abs(a), vec2u(1u, 0u)));
}
