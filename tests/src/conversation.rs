//! A connection that stays open, for faults that come in the middle of one.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use anyhow::Result;
use socket2::{SockRef, Type};

use crate::host::Host;
use crate::server::{bind, connect};

/// Both of its ends, which the test drives by turns.
pub struct Conversation {
    pub near: TcpStream,
    pub far: TcpStream,
    _listener: TcpListener,
}

impl Conversation {
    /// `server` listens on `address`, which `client` reaches as `dialled`.
    pub fn open(
        client: &Host,
        dialled: SocketAddr,
        server: &Host,
        address: SocketAddr,
    ) -> Result<Self> {
        let listener = bind(server, address, Type::STREAM)?;
        listener.listen(8)?;
        let listener = TcpListener::from(listener);
        let near = client.enter(|| Ok(connect(dialled)?))?;
        let (far, _) = listener.accept()?;
        far.set_read_timeout(near.read_timeout()?)?;
        let mut conversation = Self {
            near,
            far,
            _listener: listener,
        };
        anyhow::ensure!(conversation.takes_a_turn(), "the connection does not work");
        Ok(conversation)
    }

    /// Whether a request and its answer both get through.
    pub fn takes_a_turn(&mut self) -> bool {
        pass(&mut self.near, &mut self.far, 8) && self.answers(8)
    }

    pub fn asks(&mut self, bytes: usize) -> bool {
        pass(&mut self.near, &mut self.far, bytes)
    }

    pub fn answers(&mut self, bytes: usize) -> bool {
        pass(&mut self.far, &mut self.near, bytes)
    }

    /// The server closes with a reset. Returns the client's end.
    pub fn abort(self) -> Result<TcpStream> {
        SockRef::from(&self.far).set_linger(Some(Duration::ZERO))?;
        Ok(self.near)
    }
}

fn pass(from: &mut TcpStream, to: &mut TcpStream, bytes: usize) -> bool {
    let mut data = vec![b'.'; bytes];
    from.write_all(&data)
        .and_then(|()| to.read_exact(&mut data))
        .is_ok()
}
