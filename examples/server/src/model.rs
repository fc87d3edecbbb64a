//! A small transformer decoder with made-up weights, and what it computes, on the CPU.

use std::ops::Range;

use half::f16;

pub(crate) const TOKENS: usize = 96;
pub(crate) const POSITIONS: usize = 16;
pub(crate) const WIDTH: usize = 64;
pub(crate) const HIDDEN: usize = 128;
const LAYERS: usize = 2;

/// The matrices, each with its rows one after another. `M` says where one is.
pub(crate) struct Weights<M> {
    pub(crate) tokens: M,
    pub(crate) positions: M,
    pub(crate) layers: Vec<Layer<M>>,
}

pub(crate) struct Layer<M> {
    pub(crate) attention: M,
    pub(crate) expand: M,
    pub(crate) contract: M,
}

impl<M> Weights<M> {
    /// Lays the matrices out in one arena, and has `place` make each from its range.
    pub(crate) fn lay_out<E>(
        mut place: impl FnMut(Range<usize>) -> Result<M, E>,
    ) -> Result<Self, E> {
        let mut end = 0;
        let mut next = |len: usize| {
            end += len;
            place(end - len..end)
        };
        let (tokens, positions) = (next(TOKENS * WIDTH)?, next(POSITIONS * WIDTH)?);
        let mut layers = Vec::new();
        for _ in 0..LAYERS {
            layers.push(Layer {
                attention: next(3 * WIDTH * WIDTH)?,
                expand: next(HIDDEN * WIDTH)?,
                contract: next(WIDTH * HIDDEN)?,
            });
        }
        Ok(Self { tokens, positions, layers })
    }
}

/// All weights, as a file would have them.
pub(crate) fn arena() -> Vec<f16> {
    let len = (TOKENS + POSITIONS + LAYERS * (3 * WIDTH + 2 * HIDDEN)) * WIDTH;
    let numbers =
        std::iter::successors(Some(1u32), |n| Some(n.wrapping_mul(1_664_525).wrapping_add(1)));
    numbers.take(len).map(|n| f16::from_f32(((n >> 24) as f32 - 127.5) / 600.0)).collect()
}

/// How well each token would follow a prompt that is not empty.
pub(crate) fn scores(arena: &[f16], prompt: &[u32]) -> Vec<f32> {
    let arena = Vec::from_iter(arena.iter().map(|weight| weight.to_f32()));
    let Ok(weights) = Weights::lay_out(|range| Ok::<_, std::convert::Infallible>(&arena[range]));
    let mut histories = vec![Vec::new(); LAYERS];
    let mut state = Vec::new();
    for (position, &token) in prompt.iter().enumerate() {
        state = weights.tokens[token as usize * WIDTH..][..WIDTH].to_vec();
        add(&mut state, &weights.positions[position * WIDTH..], 1.0);
        for (layer, history) in weights.layers.iter().zip(&mut histories) {
            history.push(times(layer.attention, &normalized(&state)));
            let query = &history[position][..WIDTH];
            let weight = |row: &Vec<f32>| (dot(query, &row[WIDTH..]) / (WIDTH as f32).sqrt()).exp();
            let total: f32 = history.iter().map(weight).sum();
            for row in history.iter() {
                add(&mut state, &row[2 * WIDTH..], weight(row) / total);
            }
            let mut hidden = times(layer.expand, &normalized(&state));
            hidden.iter_mut().for_each(|value| *value = value.max(0.0));
            add(&mut state, &times(layer.contract, &hidden), 1.0);
        }
    }
    times(weights.tokens, &normalized(&state))
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn times(matrix: &[f32], vector: &[f32]) -> Vec<f32> {
    matrix.chunks(vector.len()).map(|row| dot(row, vector)).collect()
}

fn add(state: &mut [f32], more: &[f32], factor: f32) {
    state.iter_mut().zip(more).for_each(|(value, more)| *value += more * factor);
}

fn normalized(state: &[f32]) -> Vec<f32> {
    let factor = (dot(state, state) / WIDTH as f32 + 1e-5).sqrt().recip();
    state.iter().map(|value| value * factor).collect()
}
