//! DIGEST-MD5's confidentiality layer: two-key triple DES over a message and its HMAC-MD5.

use cbc::cipher::{BlockModeDecrypt, BlockModeEncrypt, KeyIvInit};
use des::TdesEde2;
use hmac::{Hmac, KeyInit, Mac};
use md5::{Digest, Md5};
use subtle::ConstantTimeEq;

const BLOCK: usize = 8;
const MAC_BYTES: usize = 10;
/// A sealed message ends with this and its number.
const MESSAGE_TYPE: [u8; 2] = [0, 1];
const TO_CLIENT: &str = "server-to-client";
const TO_SERVER: &str = "client-to-server";

pub struct Seal {
    outgoing: Flow<cbc::Encryptor<TdesEde2>>,
    incoming: Flow<cbc::Decryptor<TdesEde2>>,
}

/// One direction. The cipher's chain runs on from each message to the next.
struct Flow<C> {
    cipher: C,
    signing_key: [u8; 16],
    number: u32,
}

impl Seal {
    pub fn server(key: &[u8; 16]) -> Self {
        Self { outgoing: Flow::new(key, TO_CLIENT), incoming: Flow::new(key, TO_SERVER) }
    }

    #[cfg(test)]
    pub fn client(key: &[u8; 16]) -> Self {
        Self { outgoing: Flow::new(key, TO_SERVER), incoming: Flow::new(key, TO_CLIENT) }
    }

    pub fn wrap(&mut self, message: &[u8]) -> Vec<u8> {
        let flow = &mut self.outgoing;
        let padding = BLOCK - (message.len() + MAC_BYTES) % BLOCK;
        let mut sealed = [message, &[padding as u8; BLOCK][..padding], &flow.mac(message)].concat();
        sealed
            .as_chunks_mut::<BLOCK>()
            .0
            .iter_mut()
            .for_each(|it| flow.cipher.encrypt_block(it.into()));
        sealed.extend(flow.trailer());
        sealed
    }

    /// After `None` the connection must end, so no guess can be tried twice on one key.
    pub fn unwrap(&mut self, mut sealed: Vec<u8>) -> Option<Vec<u8>> {
        let flow = &mut self.incoming;
        let trailer = sealed.split_off(sealed.len().checked_sub(MESSAGE_TYPE.len() + 4)?);
        let (blocks, []) = sealed.as_chunks_mut::<BLOCK>() else { return None };
        blocks.iter_mut().for_each(|block| flow.cipher.decrypt_block(block.into()));
        let mac = sealed.split_off(sealed.len().checked_sub(MAC_BYTES)?);
        let last = *sealed.last()?;
        let padding = sealed.split_off(sealed.len().checked_sub(last.into())?);
        let signed = bool::from(flow.mac(&sealed).ct_eq(&mac));
        let padded = last > 0 && padding.iter().all(|&byte| byte == last);
        (signed && padded && trailer == flow.trailer()).then_some(sealed)
    }
}

impl<C: KeyIvInit> Flow<C> {
    fn new(key: &[u8; 16], direction: &str) -> Self {
        let derive = |from: &str, purpose: &str| -> [u8; 16] {
            let label = format!("Digest {from} to {direction} {purpose} key magic constant");
            Md5::new().chain_update(key).chain_update(label).finalize().into()
        };
        let sealing = derive("H(A1)", "sealing");
        let des_keys = [des_key(&sealing[..7]), des_key(&sealing[7..14])].concat();
        let cipher = C::new_from_slices(&des_keys, &sealing[8..]).expect("the sizes are DES's");
        Self { cipher, signing_key: derive("session key", "signing"), number: 0 }
    }

    fn mac(&self, message: &[u8]) -> Vec<u8> {
        let mac = Hmac::<Md5>::new_from_slice(&self.signing_key).expect("any key will do");
        let mac = mac.chain_update(self.number.to_be_bytes()).chain_update(message);
        mac.finalize().into_bytes()[..MAC_BYTES].to_vec()
    }

    /// Ends a message.
    fn trailer(&mut self) -> Vec<u8> {
        let trailer = [&MESSAGE_TYPE[..], &self.number.to_be_bytes()].concat();
        self.number = self.number.wrapping_add(1);
        trailer
    }
}

/// Spreads 56 bits over the upper seven of each byte. DES ignores the lowest.
fn des_key(bytes: &[u8]) -> [u8; 8] {
    let bits = bytes.iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
    std::array::from_fn(|n| ((bits >> (49 - 7 * n)) << 1) as u8)
}
