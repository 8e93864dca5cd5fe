//! Reading a command's stream as a plain gRPC client does, checking its order on the way.

use guestd_client::{
    Gap, Record, Stream,
    proto::{Event, Started, event::Event as Kind},
};
use tonic::{Response, Streaming};

/// All that one stream carried.
#[derive(Debug, Default)]
pub struct Transcript {
    /// Its first event.
    pub started: Started,
    /// The bytes or the text of stdout, joined.
    pub stdout: Vec<u8>,
    /// The same of stderr.
    pub stderr: Vec<u8>,
    /// What was missing from either.
    pub gaps: Vec<Gap>,
    /// Its last event, if the command had ended.
    pub result: Option<Record>,
}

impl Transcript {
    /// Reads to the end. Panics if an offset is skipped or repeated, or anything follows the result.
    pub async fn of(call: tonic::Result<Response<Streaming<Event>>>) -> Self {
        let mut events = call.unwrap().into_inner();
        let Some(Kind::Started(started)) = events.message().await.unwrap().unwrap().event else {
            panic!("the stream did not begin with `started`");
        };
        let mut cursors = [started.stdout_offset, started.stderr_offset];
        let mut this = Self { started, ..Self::default() };
        while let Some(event) = events.message().await.unwrap() {
            assert_eq!(this.result, None, "{event:?} followed the result");
            let (stream, output) = match event.event.unwrap() {
                Kind::Stdout(output) => (0, output),
                Kind::Stderr(output) => (1, output),
                Kind::Gap(gap) => {
                    let cursor = &mut cursors[usize::from(gap.stream() == Stream::Stderr)];
                    assert_eq!(gap.offset, *cursor);
                    *cursor += gap.length;
                    this.gaps.push(gap);
                    continue;
                }
                Kind::Result(record) => {
                    assert_eq!([record.stdout_bytes, record.stderr_bytes], cursors);
                    this.result = Some(record);
                    continue;
                }
                Kind::Started(_) => panic!("a second `started`"),
            };
            assert_eq!(output.offset, cursors[stream]);
            cursors[stream] = output.next_offset;
            let bytes = if stream == 0 { &mut this.stdout } else { &mut this.stderr };
            bytes.extend(output.data.iter().chain(output.text.as_bytes()));
        }
        this
    }
}
