// 32-bit integers, where WGSL has no operator, or drivers disagree about it.

fn i32_at_run_time(x: i32) -> i32 {
    return x;
}

fn u32_at_run_time(x: u32) -> u32 {
    return x;
}

// The low bits of x, as a signed number.
fn i32_wrap(x: i32, bits: u32) -> i32 {
    return i32(u32(x) << (32u - bits)) >> (32u - bits);
}

fn u32_neg(x: u32) -> u32 {
    return 0u - x;
}

fn i32_negate_if(x: i32, condition: bool) -> i32 {
    return i32(select(u32(x), 0u - u32(x), condition));
}

fn i32_abs(x: i32) -> i32 {
    return i32_negate_if(x, x < 0);
}

fn u32_sign(x: u32) -> u32 {
    return min(x, 1u);
}

fn i32_relu(x: i32) -> i32 {
    return max(x, 0);
}

fn u32_div(a: u32, b: u32) -> u32 {
    return select(a / max(b, 1u), 0u, b == 0u);
}

fn u32_rem(a: u32, b: u32) -> u32 {
    return a % max(b, 1u);
}

fn i32_div(a: i32, b: i32) -> i32 {
    return i32_negate_if(i32(u32_div(u32(i32_abs(a)), u32(i32_abs(b)))), (a ^ b) < 0);
}

fn i32_rem(a: i32, b: i32) -> i32 {
    return i32_negate_if(i32(u32_rem(u32(i32_abs(a)), u32(i32_abs(b)))), a < 0);
}

fn u32_pow(a: u32, b: u32) -> u32 {
    var result = 1u;
    var square = a;
    for (var bits = b; bits != 0u; bits >>= 1u) {
        result *= select(1u, square, (bits & 1u) != 0u);
        square *= square;
    }
    return result;
}

fn i32_pow(a: i32, b: i32) -> i32 {
    let power = i32(u32_pow(u32(a), u32(select(b, b & 1, b < 0))));
    return select(power, 0, (b < 0) & (i32_abs(a) != 1));
}

fn u32_shift_left(a: u32, b: u32) -> u32 {
    return select(0u, a << (b & 31u), b < 32u);
}

fn u32_shift_right(a: u32, b: u32) -> u32 {
    return select(0u, a >> (b & 31u), b < 32u);
}

fn i32_shift_left(a: i32, b: i32) -> i32 {
    return i32(u32_shift_left(u32(a), u32(b)));
}

fn i32_shift_right(a: i32, b: i32) -> i32 {
    return a >> min(u32(b), 31u);
}

// The dot products of one word's four bytes with those of four others.
fn i32_byte_dots(a: u32, b: vec4u) -> vec4i {
    return vec4i(dot4I8Packed(a, b.x), dot4I8Packed(a, b.y), dot4I8Packed(a, b.z), dot4I8Packed(a, b.w));
}

fn u32_byte_dots(a: u32, b: vec4u) -> vec4u {
    return vec4u(dot4U8Packed(a, b.x), dot4U8Packed(a, b.y), dot4U8Packed(a, b.z), dot4U8Packed(a, b.w));
}

// Byte j of word i becomes byte i of word j.
fn u32_transpose_bytes(w: vec4u) -> vec4u {
    let even = (w.xz & vec2u(0x00ff00ffu)) | ((w.yw << vec2u(8u)) & vec2u(0xff00ff00u));
    let odd = ((w.xz >> vec2u(8u)) & vec2u(0x00ff00ffu)) | (w.yw & vec2u(0xff00ff00u));
    let first = vec2u(even.x, odd.x);
    let second = vec2u(even.y, odd.y);
    let low = (first & vec2u(0xffffu)) | (second << vec2u(16u));
    return vec4u(low, (first >> vec2u(16u)) | (second & vec2u(0xffff0000u)));
}
