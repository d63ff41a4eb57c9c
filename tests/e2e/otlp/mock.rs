//! An OTLP/HTTP receiver on loopback that answers as it is told to.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use flate2::read::GzDecoder;
use prost::Message;
use vmprof::format::otlp::messages::Request;

pub enum Answer {
    /// The status, then any headers, on lines of their own; and the body.
    With(&'static str, Vec<u8>),
    /// Keeps the connection open.
    Never,
    HangUp,
}

impl Answer {
    pub fn bare(head: &'static str) -> Self {
        Self::With(head, Vec::new())
    }
}

pub struct Received {
    pub time: Instant,
    pub line: String,
    pub headers: BTreeMap<String, String>,
    /// After gzip is undone.
    pub body: Vec<u8>,
}

impl Received {
    pub fn samples(&self) -> u64 {
        let request = Request::decode(&*self.body).unwrap();
        request
            .profiles()
            .flat_map(|profile| &profile.samples)
            .map(|sample| sample.unix_nanos.len() as u64)
            .sum()
    }

    pub fn mentions(&self, text: &str) -> bool {
        self.body.windows(text.len()).any(|window| window == text.as_bytes())
    }

    fn read(stream: &TcpStream) -> Self {
        let mut input = BufReader::new(stream);
        let mut lines =
            (&mut input).lines().map(Result::unwrap).take_while(|text| !text.is_empty());
        let line = lines.next().unwrap();
        let header = |line: String| {
            let (name, value) = line.split_once(": ").unwrap();
            (name.to_lowercase(), value.to_owned())
        };
        let headers: BTreeMap<_, _> = lines.map(header).collect();
        let (gzipped, mut body) = (input.take(headers["content-length"].parse().unwrap()), vec![]);
        GzDecoder::new(gzipped).read_to_end(&mut body).unwrap();
        Self { time: Instant::now(), line, headers, body }
    }
}

pub struct Mock {
    pub url: String,
    received: Arc<Mutex<Vec<Received>>>,
}

impl Mock {
    /// `answer` is given the number of requests that came before.
    pub fn start(answer: fn(usize) -> Answer) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let mock = Self { url, received: Arc::default() };
        let received = mock.received.clone();
        std::thread::spawn(move || {
            let mut unanswered = Vec::new();
            for (index, mut stream) in listener.incoming().flatten().enumerate() {
                let request = Received::read(&stream);
                received.lock().unwrap().push(request);
                match answer(index) {
                    Answer::With(head, body) => {
                        let len = body.len();
                        let head = format!(
                            "HTTP/1.1 {head}\nConnection: close\nContent-Length: {len}\n\n"
                        );
                        stream
                            .write_all(&[head.replace('\n', "\r\n").into(), body].concat())
                            .unwrap();
                    }
                    Answer::Never => unanswered.push(stream),
                    Answer::HangUp => {}
                }
            }
        });
        mock
    }

    pub fn take(&self) -> Vec<Received> {
        std::mem::take(&mut self.received.lock().unwrap())
    }
}
