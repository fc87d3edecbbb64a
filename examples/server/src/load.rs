//! A client that asks without a pause, and checks each answer against the CPU.

use std::net::SocketAddr;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::Result;
use crate::model::{self, POSITIONS, TOKENS};
use crate::server::{CLOSING, join};

/// The scores reach about 4, where halves are 0.004 apart.
const TOLERANCE: f32 = 0.01;
const PROMPTS: usize = 4;

pub(crate) struct Client {
    socket: BufReader<TcpStream>,
    /// Each prompt, and its scores.
    cases: Vec<(String, Vec<f32>)>,
    answers: usize,
}

impl Client {
    pub(crate) async fn connect(server: SocketAddr, number: usize) -> Result<Self> {
        let arena = model::arena();
        let case = |case: usize| {
            let len = 1 + (number + 5 * case) % POSITIONS;
            let prompt =
                Vec::from_iter((0..len).map(|at| ((number + 7 * case + 31 * at) % TOKENS) as u32));
            (join(&prompt) + "\n", model::scores(&arena, &prompt))
        };
        let cases = (0..PROMPTS).map(case).collect();
        Ok(Self { socket: BufReader::new(TcpStream::connect(server).await?), cases, answers: 0 })
    }

    /// Returns whether the server still answers.
    pub(crate) async fn ask(&mut self) -> Result<bool> {
        let (prompt, expected) = &self.cases[self.answers % PROMPTS];
        self.socket.write_all(prompt.as_bytes()).await?;
        let mut answer = String::new();
        self.socket.read_line(&mut answer).await?;
        if answer.trim() == CLOSING {
            return Ok(false);
        }
        let scores =
            Vec::from_iter(answer.split_whitespace().map_while(|it| it.parse::<f32>().ok()));
        let is_near = |(score, expected): (&f32, &f32)| (score - expected).abs() < TOLERANCE;
        if scores.len() != expected.len() || !scores.iter().zip(expected).all(is_near) {
            return Err(format!("{prompt:?} was answered with {answer:?}, not {expected:?}").into());
        }
        self.answers += 1;
        Ok(true)
    }

    /// Asks until the server closes, and returns the number of answers.
    pub(crate) async fn run(mut self) -> Result<usize> {
        while self.ask().await? {}
        Ok(self.answers)
    }
}
