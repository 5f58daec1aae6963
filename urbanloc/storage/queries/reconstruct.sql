-- plan --
select %(level)s::int as level, tile.x, tile.y, jsonb_build_object(
    'images', sum(image.digest),
    'matches', sum(matched.digest),
    'ground', (
        select sum(digest) from raster_tile
        where region_id = %(region)s and layer = 'ground' and bounds && box(
            point(tile.x * 2 ^ %(level)s - %(reconstruct_halo)s, tile.y * 2 ^ %(level)s - %(reconstruct_halo)s),
            point((tile.x + 1) * 2 ^ %(level)s + %(reconstruct_halo)s, (tile.y + 1) * 2 ^ %(level)s + %(reconstruct_halo)s)
        )
    )
) as inputs
from image
cross join tiles_near(image.x, image.y, %(level)s, %(reconstruct_halo)s) tile
left join (matched_image matched join unit using (result_id)) on matched.image_id = image.id
where image.region_id = %(region)s and image.blob is not null and image.x is not null
group by tile.x, tile.y
having bool_or(in_tile(image.x, image.y, %(level)s, tile.x, tile.y));
