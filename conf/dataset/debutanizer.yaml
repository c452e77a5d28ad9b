# A refinery's debutanizer: 7 tags and the butane in its bottoms (measured).
name: debutanizer
_target_: softsensor.data.public.continuous.debutanizer
