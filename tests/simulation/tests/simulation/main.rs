mod fencing;
mod found;
mod seeds;
mod stories;
