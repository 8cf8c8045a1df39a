mod fencing;
mod seeds;
mod stories;
