-- plan --
select %(level)s::int as level, tile.x, tile.y, jsonb_build_object(
    'images', sum(image.digest),
    'features', sum(hashint8extended(result.digest, image.id))
) as inputs
from image
cross join tiles_near(image.x, image.y, %(level)s, %(match_halo)s) tile
left join unit on unit.image_id = image.id and unit.stage = 'features'
left join result on result.id = unit.result_id
where image.region_id = %(region)s and image.blob is not null and image.x is not null
group by tile.x, tile.y
having bool_or(in_tile(image.x, image.y, %(level)s, tile.x, tile.y));
